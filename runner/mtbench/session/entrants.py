"""Who takes part in a run, and on which questions: settled before any call is made."""

from collections import Counter
from collections.abc import AsyncIterator, Callable
from functools import partial
from pathlib import Path

from anyio import to_thread
from msgspec.structs import replace

from mtbench.benchmark.load import load, regrade
from mtbench.benchmark.types import MAX_TOKENS, Benchmark
from mtbench.download import fetch
from mtbench.fastchat.pairing import STAND_IN
from mtbench.folder.records import protocol_of
from mtbench.folder.rows import Plan
from mtbench.folder.select import doubt_about, find, latest_plans
from mtbench.pipeline.context import Context, Participant
from mtbench.session.lineup import AnswersFile, Lineup
from mtbench.session.names import ModelName
from mtbench.settings import RunSettings, Written
from mtbench_backends.errors import Unavailable, UsageError

# A Plan stands for answers that are already in the folder.
Entrant = Participant | AnswersFile | Plan


class Entrants:
    def __init__(self, settings: RunSettings, context: Context, lineup: Lineup) -> None:
        self.baseline: str | None = None  # Its label.
        self.benchmark: Benchmark | None = None  # What the models are asked, if any are named.
        self._settings, self._context, self._lineup = settings, context, lineup
        self._folder = context.folder
        self._official = partial(fetch, settings.data_dir, context.activity.tell)
        self._known: list[Entrant] = []
        self._watched: list[ModelName] = []

    async def gather(self) -> None:
        settings, lineup = self._settings, self._lineup
        for written in settings.models:
            name = lineup.parse(written)
            if settings.watch and isinstance(name, ModelName) and lineup.is_checkpoint(name):
                self._watched.append(name)
            else:
                self._known += await lineup.resolve(written, "candidate")
        if settings.watch and not self._watched:
            raise UsageError("--watch needs a folder that a trainer saves checkpoints in")
        if settings.models:
            loaded = partial(load, settings, self._official, judged=bool(settings.judge))
            self.benchmark = await _in_thread(loaded)
        else:
            self._known += self._stored_plans()
        if settings.baseline:
            baseline = await self._find_baseline(settings.baseline)
            self._known = [baseline, *(other for other in self._known if other is not baseline)]
            self.baseline = baseline.label
        for label, count in Counter(entrant.label for entrant in self._known).items():
            if count > 1:
                raise UsageError(f"{count} models are labelled {label}; write each as LABEL=MODEL")
        if settings.baseline or settings.all_pairs or settings.best:
            self._refuse_unequal_terms()

    async def benchmarks(self) -> dict[str, Benchmark]:
        """What each plan is graded by, under its `inputs`."""
        benchmarks = {self._folder.keep(self.benchmark): self.benchmark} if self.benchmark else {}
        for plan in self._known:
            if isinstance(plan, Plan) and plan.inputs not in benchmarks:
                stored = self._folder.benchmark(plan.inputs)
                regraded = partial(regrade, stored, self._settings, self._official)
                benchmarks[plan.inputs] = await _in_thread(regraded)
        return benchmarks

    async def __aiter__(self) -> AsyncIterator[Participant | Plan]:
        # Every file is read first, so that a bad one stops the run before it spends.
        for entrant in [self._read(e) if isinstance(e, AnswersFile) else e for e in self._known]:
            yield entrant
        if self._watched:
            async for candidate in self._arrivals():
                yield candidate

    async def _arrivals(self) -> AsyncIterator[Participant]:
        """Watched checkpoints. One that is saved again keeps its label; another cannot take it."""
        paths = {e.label: e.path if isinstance(e, Participant) else None for e in self._known}
        entered = set(paths.values())
        async for candidate in self._lineup.watch(self._watched):
            if candidate.path in entered:  # As the baseline.
                continue
            if paths.setdefault(candidate.label, candidate.path) == candidate.path:
                yield candidate
            else:
                clash = f"another model is labelled {candidate.label}; name their parent folder"
                self._context.give_up(str(candidate.path), UsageError(clash))

    def _stored_plans(self) -> list[Plan]:
        plans = latest_plans(self._folder, self._settings.only)
        plans = [plan for plan in plans if plan.held_out == self._settings.held_out]
        # Judgments that were imported alone have no answers to judge.
        plans = [plan for plan in plans if not plan.identity.startswith(STAND_IN)]
        if not plans:
            raise UsageError(f"{self._settings.out} holds no answers to judge; name a MODEL")
        for plan in plans:
            if doubt := doubt_about(self._folder, plan.id):
                self._context.give_up(plan.label, Unavailable(doubt))
        return [plan for plan in plans if plan.label not in self._context.problems]

    async def _find_baseline(self, written: Written) -> Entrant:
        """One of this command's models, a label in the folder, or a model of its own."""
        named = written in self._settings.models
        label = self._lineup.label_of(self._lineup.parse(written)) if named else written
        for entrant in self._known:
            # It may also be one of the checkpoints that a training run's folder holds.
            saved_at = isinstance(entrant, Participant) and entrant.path
            if entrant.label == label or saved_at == Path(str(written)).resolve():
                return entrant
        text = str(written)
        if "~" in text and any(
            isinstance(e, Participant) and e.label == text.partition("~")[0] for e in self._known
        ):
            raise UsageError(
                f"--baseline {text} would mean another result once this run has begun; "
                "give the new model a label of its own, as LABEL=MODEL"
            )
        if self._folder.plans.get(text.partition("~")[0]) and not Path(text).exists():
            _, stored = find(self._folder, text, held_out=self._settings.held_out)
            return replace(stored.plan, label=stored.label)
        if not self.benchmark:
            raise UsageError("with no MODEL, --baseline must be a label in the run folder")
        found = await self._lineup.resolve(written, "candidate")
        if len(found) != 1:
            raise UsageError(f"--baseline must be one model, and {written} holds {len(found)}")
        return found[0]

    def _refuse_unequal_terms(self) -> None:
        settings = self._settings
        if len(self._known) < 2 and not self._watched:
            raise UsageError("--baseline, --all-pairs and --best need at least two models")
        protocols = {plan.label: plan.protocol for plan in self._known if isinstance(plan, Plan)}
        if self.benchmark:
            asked = protocol_of(self.benchmark, settings.max_tokens, settings.samples)
            files = [file.label for file in self._known if isinstance(file, AnswersFile)]
            protocols |= dict.fromkeys(files, asked | {"max_tokens": str(MAX_TOKENS)})
            protocols["this run"] = asked
        (first, terms), *others = protocols.items()
        for label, protocol in others:
            if parts := [part for part in terms if terms[part] != protocol[part]]:
                raise UsageError(
                    f"{first} and {label} cannot be compared, since they differ in: "
                    + ", ".join(parts)
                )

    def _read(self, file: AnswersFile) -> Plan:
        from mtbench.fastchat.answers import import_answers

        assert self.benchmark
        return import_answers(
            self._folder,
            self.benchmark,
            file.path,
            file.label,
            samples=self._settings.samples,
            revision=file.revision,
            tell=self._context.activity.tell,
        )


async def _in_thread(work: Callable[[], Benchmark]) -> Benchmark:
    """Loading may download, and Ctrl-C must not wait for that."""
    return await to_thread.run_sync(work, abandon_on_cancel=True)
