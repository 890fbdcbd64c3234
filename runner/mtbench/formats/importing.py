"""`mtbench import`: any mix of answer and judgment files, of any tool, into a run folder."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from mtbench.folder.records import add_grading, add_plan
from mtbench.folder.rows import JUDGMENTS_ONLY, Grading, Origin, Plan
from mtbench.folder.store import RunFolder
from mtbench.formats import pairing
from mtbench.formats.answers import AnswerFile, identity_of, record_answers
from mtbench.formats.reading import GradingKey, ImportedFiles, ImportOptions, read_files
from mtbench.formats.tool import StoredVerdict
from mtbench.formats.verdicts import verdict_row
from mtbench.grading.modes import MODES
from mtbench.questions.answers import StoredAnswer
from mtbench.questions.load import QuestionSettings
from mtbench.questions.types import Benchmark
from mtbench_backends.activity import Activity
from mtbench_backends.errors import UsageError
from mtbench_backends.store.jsonl import digest

_COMMAND = "mtbench import"


class ImportSummary(Struct, kw_only=True):
    models: list[str] = []
    judges: list[str] = []
    answers: int = 0
    missing_answers: int = 0
    scores: int = 0
    # Games, from the side of each pair's first row.
    model_1_wins: int = 0
    model_2_wins: int = 0
    ties: int = 0
    failed: int = 0  # Judgments with no verdict in some order.
    duplicates: int = 0  # Rows that a later row replaced.
    replaced_failures: int = 0  # Those of them that were failed judgments.
    skipped: int = 0  # Rows about other questions, or of a model against itself.

    def lines(self) -> list[str]:
        games = self.model_1_wins + self.model_2_wins + self.ties
        lines = [f"Imported {', '.join(self.models) or 'nothing'}."]
        if self.answers:
            lines.append(f"{self.answers} answers; {self.missing_answers} missing or failed.")
        if self.judges:
            lines.append(
                f"{self.scores} scores and {games} games by {', '.join(self.judges)}; "
                f"{self.failed} failed judgments, which give no score."
            )
        if games:
            lines.append(
                f"The first model of each pair won {self.model_1_wins}, its opponent won "
                f"{self.model_2_wins}, and {self.ties} were ties."
            )
        if self.duplicates:
            lines.append(
                f"{self.duplicates} duplicate rows were replaced by later ones; "
                f"{self.replaced_failures} of them had failed."
            )
        if self.skipped:
            lines.append(
                f"{self.skipped} rows were left out: they are about other questions, or compare a "
                "model with itself."
            )
        return lines


def import_files(
    folder: RunFolder,
    paths: Iterable[Path],
    settings: QuestionSettings,
    options: ImportOptions,
    activity: Activity,
) -> ImportSummary:
    # Every file is read before anything is written, so a bad one leaves the folder as it was.
    everything = read_files(folder, paths, settings, options, activity)
    if not any(each.answers or each.verdicts or each.skipped for each in everything):
        raise UsageError("these files hold no answers and no judgments")
    for notice in {each.spec.notice for each in everything} - {""}:
        activity.tell(notice)
    parts = []
    for files in everything:
        parts.append(
            ImportSummary(
                skipped=files.skipped,
                duplicates=files.duplicates,
                replaced_failures=files.replaced_failures,
            )
        )
        for held_out in files.sets:
            parts.append(_Import(folder, files, held_out, options.reparse, activity).record())
    return _total(parts)


def _total(parts: list[ImportSummary]) -> ImportSummary:
    counts = [name for name in ImportSummary.__struct_fields__ if name not in ("models", "judges")]
    return ImportSummary(
        models=sorted({model for part in parts for model in part.models}),
        judges=sorted({judge for part in parts for judge in part.judges}),
        **{name: sum(getattr(part, name) for part in parts) for name in counts},
    )


class _Import:
    """Writes the results on one set of questions to the folder, and counts them."""

    def __init__(
        self,
        folder: RunFolder,
        files: ImportedFiles,
        held_out: bool,
        reparsed: bool,
        activity: Activity,
    ) -> None:
        self._folder, self._files, self._activity = folder, files, activity
        self._summary = ImportSummary()
        self._benchmark, self._reparsed = files.sets[held_out], reparsed
        self._verdicts = {
            key: list(verdicts.values())
            for key, verdicts in files.verdicts.items()
            if key.held_out == held_out
        }
        self._variants: dict[tuple[str, str], Benchmark] = {}  # By mode and remarks.

    def record(self) -> ImportSummary:
        ids = {question.id for question in self._benchmark.questions}
        for label, file in self._files.answers.items():
            if not ids.isdisjoint(file.answers):
                self._record_answers(file, label)
        by_label: dict[str, list[StoredVerdict]] = defaultdict(list)
        for key, verdicts in self._verdicts.items():
            for label in key.models:
                by_label[label] += verdicts
        plans = {label: self._plan_for(label, verdicts) for label, verdicts in by_label.items()}
        for key, verdicts in self._verdicts.items():
            self._record_grading(key, [plans[label] for label in key.models], verdicts)
        self._summary.models += plans
        return self._summary

    def _record_answers(self, file: AnswerFile, label: str) -> Plan:
        samples = max(answer.judged_samples for answer in file.answers.values())
        origin = Origin(str(file.path.resolve()), _COMMAND)
        plan = record_answers(self._folder, self._benchmark, file, label, samples, origin)
        answered = sum(bool(row.call) for row in self._folder.answers[plan.id].values())
        self._summary.answers += answered
        self._summary.missing_answers += plan.expected - answered
        self._summary.models.append(label)
        return plan

    def _plan_for(self, label: str, verdicts: list[StoredVerdict]) -> Plan:
        """The label's latest plan if these verdicts are about its answers, or else a new one."""
        folder, benchmark = self._folder, self._benchmark
        source = self._files.judged.sources[label]
        # An opponent with one sample meets every sample with it.
        samples = 1 + max((each.sample for each in verdicts if each.models[0] == label), default=0)
        bring_answers = samples == 1 and all(each.answers and each.turn == 1 for each in verdicts)
        plan = pairing.latest_plan(folder, label, benchmark)
        if plan and samples <= plan.samples and _fits(folder, plan, benchmark, verdicts):
            answered = {row.question for row in folder.answers[plan.id].values() if row.call}
            if not (bring_answers and answered < {each.question for each in verdicts}):
                return plan
        elif plan:
            self._activity.tell(
                f"these judgments of {label} are about other answers than those in {folder.path}, "
                f"so they are stored separately as {label}, and the folder's answers are now "
                f"{label}~1"
            )
        if bring_answers:
            return self._record_answers(_answers_in(source, label, verdicts), label)
        judged = sorted(
            [each.models, each.item, [[o.prompt, o.reply] for o in each.orders]]
            for each in verdicts
        )
        identity, origin = JUDGMENTS_ONLY + digest([label, judged]), str(source.resolve())
        return add_plan(
            folder, benchmark, label, identity, samples=samples, origin=Origin(origin, _COMMAND)
        )

    def _record_grading(
        self, key: GradingKey, plans: list[Plan], verdicts: list[StoredVerdict]
    ) -> None:
        folder, summary = self._folder, self._summary
        # Games of one pair belong together, whichever model an earlier file named first.
        mirrored = plans[0].id != plans[-1].id and any(
            (old.plan, old.judge) == (plans[-1].id, key.judge)
            for old in folder.gradings[plans[0].id]
        )
        if mirrored:
            plans, verdicts = plans[::-1], [verdict.from_other_side() for verdict in verdicts]
        grading = self._grading(key, plans, verdicts)
        summary.judges.append(key.judge)
        ours, theirs = ("opponent", "model") if mirrored else ("model", "opponent")
        for verdict in verdicts:
            row = verdict_row(folder, grading, self._files.index.by_id[verdict.question], verdict)
            folder.add(row)
            summary.failed += row.state != "scored"
            summary.scores += row.score is not None
            summary.model_1_wins += row.winner == ours
            summary.model_2_wins += row.winner == theirs
            summary.ties += row.winner == "tie"

    def _grading(
        self, key: GradingKey, plans: list[Plan], verdicts: list[StoredVerdict]
    ) -> Grading:
        # Whatever sets these verdicts apart goes into the judge's identity, so that they are never
        # compared with others.
        remarks = ", read again by our parser" if self._reparsed else ""
        wording = self._files.wordings[key.mode, key.held_out]
        names = wording.benchmark.names
        if not all(wording.fits(each, self._files.index.by_id[each.question]) for each in verdicts):
            remarks += ", made with other prompts, references or wording"
            names = names | dict.fromkeys(["references", "prompts"], "the imported file's own")
        if (variant := (key.mode, remarks)) not in self._variants:
            departures = [*wording.benchmark.departures, "imported judgments" + remarks]
            self._variants[variant] = replace(wording.benchmark, names=names, departures=departures)
        return add_grading(
            self._folder,
            self._variants[variant],
            plans[0],
            key.judge,
            pairing.IMPORTED_JUDGE + key.judge + remarks,
            mode=MODES[key.mode],
            opponent=plans[1] if len(plans) > 1 else None,
            is_baseline=plans[-1].label == self._files.spec.baseline
            or any(each.against_baseline for each in verdicts),
            samples=1 + max(each.judge_sample for each in verdicts),
        )


def _fits(
    folder: RunFolder, plan: Plan, benchmark: Benchmark, verdicts: list[StoredVerdict]
) -> bool:
    ours, theirs = (
        {question.id: (question.turns, question.context) for question in each.questions}
        for each in (benchmark, folder.benchmark(plan.inputs))
    )
    return ours == theirs and pairing.are_about(folder, plan, verdicts)


def _answers_in(path: Path, label: str, verdicts: list[StoredVerdict]) -> AnswerFile:
    """Keyed by their questions' text, so that they equal AlpacaEval's own file of them."""
    answers = {
        each.question: StoredAnswer(
            each.asked or each.question, label, [[each.answers[each.models.index(label)]]]
        )
        for each in verdicts
    }
    return AnswerFile(path, identity_of(answers), answers)
