"""Who takes part in a run, and on which benchmarks: settled before any call is made."""

import filecmp
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

from anyio import to_thread
from msgspec import Struct

from mtbench.folder.evidence import has_misread_answers
from mtbench.folder.records import protocol_of
from mtbench.folder.results import Label
from mtbench.folder.rows import FILE, JUDGMENTS_ONLY, Plan
from mtbench.folder.select import EVERY_GRADING, doubt_about, failure_of, latest_plans, result_of
from mtbench.folder.store import RunFolder
from mtbench.grading.loading import baseline_file, for_grading, load_benchmark, refuse_ungradable
from mtbench.grading.mode import Mode
from mtbench.questions.benchmarks import BENCHMARKS
from mtbench.questions.logged import LOGGED
from mtbench.questions.pool import QuestionPool
from mtbench.questions.types import Benchmark
from mtbench.running.context import JudgingSetup, RunContext, Tally
from mtbench.running.model_factory import AnswersFile, ModelFactory
from mtbench.running.model_names import ModelName
from mtbench.running.models import Candidate, Judge
from mtbench.running.origin import command_of
from mtbench.running.pools import names_the_log, read_pools
from mtbench.running.stored_baseline import MISREAD, NAME_THE_MODEL, stored_baseline
from mtbench.settings import ModelArgument, RunSettings
from mtbench_backends.errors import Unavailable, UsageError


class Participants(Struct, frozen=True):
    # The baseline comes first. A Plan stands for answers that are already in the folder.
    models: Sequence[Candidate | Plan]
    setups: dict[str, JudgingSetup]  # By the `inputs` of the plans that they grade.
    benchmarks: list[Benchmark] = []  # What the candidates answer.
    watched: list[ModelName] = []  # Folders in which more checkpoints may be saved.


async def find_participants(
    run: RunContext,
    tally: Tally,
    factory: ModelFactory,
    judges: list[Judge],
    modes: dict[str, Mode],
    pools: dict[str, QuestionPool] | None,
) -> Participants:
    """`modes` has the mode of each of the run's benchmarks, and `pools` any that are read."""
    return await _ParticipantFinder(run, tally, factory, judges, modes).run(pools)


async def as_they_arrive(
    participants: Participants, factory: ModelFactory, judges: list[Judge], tally: Tally
) -> AsyncIterator[Candidate | Plan]:
    """The known ones, and then with --watch each checkpoint that is saved."""
    for each in participants.models:
        yield each
    if not participants.watched:
        return
    # A checkpoint that is saved again keeps its label; another cannot take it.
    paths = {e.label: e.path if isinstance(e, Candidate) else None for e in participants.models}
    entered = set(paths.values())
    async for candidate in factory.watch(participants.watched, judges):
        if candidate.path in entered:  # As the baseline.
            continue
        if paths.setdefault(candidate.label, candidate.path) == candidate.path:
            yield candidate
        else:
            clash = f"two models are labelled {candidate.label}; pass their parent folder instead"
            tally.give_up(str(candidate.path), UsageError(clash))


class _ParticipantFinder:
    def __init__(
        self,
        run: RunContext,
        tally: Tally,
        factory: ModelFactory,
        judges: list[Judge],
        modes: dict[str, Mode],
    ) -> None:
        self._run, self._tally, self._factory, self._modes = run, tally, factory, modes
        self._settings, self._folder, self._activity = run.settings, run.folder, run.activity
        self._judges = judges
        self._known: list[Candidate | AnswersFile | Plan] = []
        self._watched: list[ModelName] = []
        self._own_baseline: Candidate | AnswersFile | None = None

    async def run(self, pools: dict[str, QuestionPool] | None) -> Participants:
        settings, factory = self._settings, self._factory
        for argument in settings.models:
            name = factory.parse(argument)
            if settings.watch and isinstance(name, ModelName) and factory.is_checkpoint(name):
                self._watched.append(name)
            else:
                self._known += await factory.candidates(argument, self._judges)
        if settings.watch and not self._watched:
            raise UsageError("--watch needs a folder that a trainer saves checkpoints in")
        asked, setups = list[Benchmark](), dict[str, JudgingSetup]()
        if settings.models and not pools:
            pools = await read_pools(self._run, self._modes, None)
        for benchmark, mode in self._modes.items():
            if pools:
                judged = mode if settings.judge else None
                loaded = await to_thread.run_sync(
                    load_benchmark,
                    BENCHMARKS[benchmark],
                    judged,
                    settings,
                    self._activity,
                    pools[benchmark],
                    abandon_on_cancel=True,
                )
                asked.append(loaded)
            else:
                self._known += self._stored_plans(benchmark)
        # A gate with no judge has a baseline too.
        for benchmark in self._modes if settings.judge or settings.baseline else ():
            ours = next((each for each in asked if each.name == benchmark), None)
            setups |= await self._set_up(benchmark, ours)
        for benchmark in self._modes:
            for label, count in Counter(each.label for each in self._on(benchmark)).items():
                if count > 1:
                    raise UsageError(
                        f"{count} models are labelled {label}; write each as LABEL=MODEL"
                    )
        if len(self._modes) > 1 and any(isinstance(each, AnswersFile) for each in self._known):
            raise UsageError(
                "a file of answers belongs to one benchmark; give only that --benchmark"
            )
        # Every file is read first, so that a bad one stops the run before it spends.
        known = [
            self._read(each, asked[0], settings.samples) if isinstance(each, AnswersFile) else each
            for each in self._known
        ]
        return Participants(known, setups, asked, self._watched)

    def _on(self, benchmark: str) -> list[Candidate | AnswersFile | Plan]:
        return [e for e in self._known if not isinstance(e, Plan) or e.benchmark == benchmark]

    def _stored_plans(self, benchmark: str) -> list[Plan]:
        plans = plans_to_judge(self._folder, benchmark, self._settings)
        for plan in list(plans):
            partly = len(self._folder.answers[plan.id]) < plan.expected
            if partly and result_of(self._folder, plan, EVERY_GRADING).stopped_answering:
                plans.remove(plan)
                self._activity.tell(
                    f"{plan.label} is left out, because the gate decided before it had answered "
                    "every question. Pass the model to `mtbench run` to answer the rest."
                )
        if not plans:
            raise UsageError(f"{self._settings.out} holds no answers to judge; name a MODEL")
        for plan in plans:
            if doubt := doubt_about(self._folder, plan.id):
                self._tally.give_up(plan.label, Unavailable(doubt))
            elif cause := failure_of(self._folder, plan):
                self._tally.give_up(
                    plan.label, UsageError(f"its last run gave no result ({cause})")
                )
            elif has_misread_answers(self._folder, plan.id):
                self._tally.give_up(plan.label, UsageError(MISREAD))
        given_up = self._tally.problems
        return [plan for plan in plans if plan.label not in given_up]

    async def _set_up(self, name: str, asked: Benchmark | None) -> dict[str, JudgingSetup]:
        """Add one benchmark's baseline, and return how its answers are judged."""
        settings, mode = self._settings, self._modes[name]
        baseline = None
        meeting = mode.players == 2 or bool(settings.baseline)  # The gate has one in any mode.
        if meeting and (baseline := await self._baseline(name, asked)):
            self._known = [baseline, *(other for other in self._known if other is not baseline)]
        if mode.players == 2 and not (baseline or settings.all_pairs):
            raise UsageError(
                f"the {mode.name} mode needs an opponent: add --baseline or --all-pairs"
            )
        if meeting or settings.best:
            self._refuse_unequal_terms(name, asked)
        if not settings.judge:
            return {}
        benchmarks = {self._folder.store_benchmark(asked): asked} if asked else {}
        for plan in self._on(name):
            if isinstance(plan, Plan) and plan.inputs not in benchmarks:
                stored = self._folder.benchmark(plan.inputs)
                benchmarks[plan.inputs] = await to_thread.run_sync(
                    for_grading, stored, mode, settings, self._activity, abandon_on_cancel=True
                )
        # A stored baseline is judged as the models that meet it are.
        for benchmark in [asked] if asked else benchmarks.values():
            refuse_ungradable(benchmark, mode)
            if not mode.by_criteria and any(q.criteria for q in benchmark.questions):
                self._activity.tell(
                    f"The criteria of {benchmark.names['questions']} are not used in the "
                    f"{mode.name} mode. --mode pass-fail grades by them."
                )
        label = baseline.label if baseline else ""
        return {inputs: JudgingSetup(mode, each, label) for inputs, each in benchmarks.items()}

    async def _baseline(
        self, name: str, asked: Benchmark | None
    ) -> Candidate | AnswersFile | Plan | None:
        spec, known, named = BENCHMARKS[name], self._on(name), self._settings.baseline
        namesake = next((each for each in known if each.label == spec.baseline), None)
        if named and (named != spec.baseline or namesake):
            return await self._named_baseline(named, name, asked)
        if isinstance(namesake, Plan) and namesake.identity.startswith((FILE, JUDGMENTS_ONLY)):
            return namesake
        ours = asked.questions if asked else []
        path = await to_thread.run_sync(
            baseline_file, spec, self._settings, self._activity, ours, abandon_on_cancel=True
        )
        if path is None:
            return None
        if isinstance(namesake, AnswersFile) and _same_file(namesake.path, path):
            return namesake
        if namesake:
            raise UsageError(
                f"{spec.baseline} is the label of {name}'s own baseline. Give yours another, "
                f"as LABEL=MODEL, or make it the baseline with --baseline {spec.baseline}"
            )
        if not asked:
            assert isinstance(known[0], Plan)
            asked = self._folder.benchmark(known[0].inputs)
        return self._read(AnswersFile(spec.baseline, path, None), asked, samples=1)

    async def _named_baseline(
        self, argument: ModelArgument, name: str, asked: Benchmark | None
    ) -> Candidate | AnswersFile | Plan:
        """One of this command's models, a label in the folder, or a model of its own."""
        if self._own_baseline:  # It was found for an earlier benchmark.
            return self._own_baseline
        factory, text = self._factory, str(argument)
        wanted = Label.parse(text, self._folder.plans)
        stored = wanted.name in self._folder.plans and not Path(text).exists()
        named = argument in self._settings.models
        label = factory.label_of(factory.parse(argument)) if named else text
        for each in self._on(name):
            # It may also be one of the checkpoints that a training run's folder holds.
            saved_at = isinstance(each, Candidate) and each.path
            if each.label == label or saved_at == Path(text).resolve():
                return each
        if wanted.back is not None and any(
            isinstance(e, Candidate) and e.label == wanted.name for e in self._known
        ):
            raise UsageError(
                f"--baseline {text} would refer to a different result once this run has begun; "
                "give the new model a label of its own, as LABEL=MODEL"
            )
        if stored and not (text == LOGGED and asked and asked.questions[0].logged):
            return stored_baseline(self._folder, text, name, self._settings.held_out, asked)
        if not self._settings.models:
            raise UsageError("with no MODEL, --baseline must be a label in the run folder")
        found = await factory.candidates(argument, self._judges)
        if len(found) != 1:
            raise UsageError(f"--baseline must be one model, and {argument} holds {len(found)}")
        self._own_baseline = found[0]
        return found[0]

    def _refuse_unequal_terms(self, name: str, asked: Benchmark | None) -> None:
        known = self._on(name)
        if len(known) < 2 and not self._watched:
            raise UsageError("--baseline, --all-pairs and --best need at least two models")
        terms = {plan.label: plan.protocol for plan in known if isinstance(plan, Plan)}
        if asked:
            settings = self._settings
            terms["this run"] = protocol_of(asked, settings.max_tokens, settings.samples)
            for file in known:
                if isinstance(file, AnswersFile) and not self._is_logged(file, asked):
                    terms[file.label] = protocol_of(asked, None, settings.samples)
        *others, (last, wanted) = terms.items()
        for label, protocol in others:
            # A stock baseline was answered once, under its makers' token limit.
            parts = ["questions"] if label == BENCHMARKS[name].baseline else wanted
            if differing := [part for part in parts if wanted[part] != protocol[part]]:
                drawn = asked and asked.trial and "questions" in differing
                advice = f"; {NAME_THE_MODEL}" if drawn else ""
                if asked and differing == ["max_tokens"]:
                    advice = f". {label} answered with --max-tokens {protocol['max_tokens']}"
                raise UsageError(
                    f"{label} and {last} cannot be compared, since they differ in: "
                    f"{', '.join(differing)}{advice}"
                )

    def _is_logged(self, file: AnswersFile, asked: Benchmark) -> bool:
        """AlpacaEval's files of answers hold their questions too, but are no logs."""
        from_log = str(file.path) == LOGGED or asked.questions[0].logged
        return bool(from_log) and names_the_log(file.path, self._settings)

    def _read(self, file: AnswersFile, benchmark: Benchmark, samples: int) -> Plan:
        from mtbench.formats.answers import import_answers
        from mtbench.formats.logged import import_logged

        if self._is_logged(file, benchmark):
            limit, command = self._settings.max_tokens, command_of(self._settings)
            return import_logged(self._folder, benchmark, file.label, limit, command)
        stock = file.label == BENCHMARKS[benchmark.name].baseline
        return import_answers(
            self._folder,
            benchmark,
            file.path,
            file.label,
            samples=samples,
            revision=file.revision,
            questions_named=stock or bool(self._settings.questions),
            command="" if stock else command_of(self._settings),
            activity=self._activity,
        )


def plans_to_judge(folder: RunFolder, benchmark: str, settings: RunSettings) -> list[Plan]:
    return [
        plan
        for plan in latest_plans(folder, settings.only, benchmark)
        # Judgments that were imported alone have no answers to judge.
        if plan.held_out == settings.held_out and not plan.identity.startswith(JUDGMENTS_ONLY)
    ]


def _same_file(one: Path, other: Path) -> bool:
    return one.is_file() and filecmp.cmp(one, other, shallow=False)
