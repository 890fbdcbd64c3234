"""`mtbench import`: any mix of answer and judgment files, of any tool."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace as changed
from itertools import chain
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from mtbench.folder.records import add_grading, add_plan
from mtbench.folder.rows import Grading, Origin, Plan
from mtbench.folder.store import RunFolder
from mtbench.formats import layout, pairing
from mtbench.formats.answers import (
    AnswerFile,
    QuestionIndex,
    identity_of,
    read_answers,
    record_answers,
)
from mtbench.formats.tool import StoredVerdict
from mtbench.formats.verdicts import Wording, failure_of, read_again, read_verdicts, verdict_row
from mtbench.grading.benchmarks import BENCHMARKS, baseline_file, for_grading, load_benchmark
from mtbench.grading.modes import MODES
from mtbench.questions.answers import StoredAnswer, is_answer
from mtbench.questions.files import read_json_rows
from mtbench.questions.reading import read_questions
from mtbench.questions.settings import BenchmarkSettings
from mtbench.questions.types import MT_BENCH, Benchmark
from mtbench_backends.calls import Reply
from mtbench_backends.errors import UsageError
from mtbench_backends.jsonl import digest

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
                f"{self.skipped} rows were left out: they are about other questions, "
                "or set a model against itself."
            )
        return lines


def import_files(
    folder: RunFolder,
    paths: Iterable[Path],
    settings: BenchmarkSettings,
    *,
    benchmark: str | None = None,
    reparse: bool = False,
    judge: str | None = None,
    tell: Callable[[str], None],
) -> ImportSummary:
    """`judge` names the judge, in place of the name in the rows."""
    by_root: dict[Path | None, list[Path]] = defaultdict(list)
    for path in chain.from_iterable(map(layout.files_in, paths)):
        by_root[layout.root_of(path)].append(path)
    summary = ImportSummary()
    imports: dict[tuple[str, str | None], _Import] = {}
    # Every file is read before anything is written, so a bad one leaves the folder as it was.
    for root, files in by_root.items():
        name, questions = benchmark or MT_BENCH, settings.questions
        if root and (exported := layout.exported_questions(root)):
            name = benchmark or exported.benchmark
            questions = questions or (None if exported.official else str(root / layout.QUESTIONS))
        if (name, questions) not in imports:
            chosen = changed(settings, questions=questions)
            imports[name, questions] = _Import(folder, name, chosen, summary, tell)
        current = imports[name, questions]
        if not questions:
            layout.refuse_other_wording(files[0], list(current.index.by_id.values()))
        for path in files:
            current.read(path, judge, reparse)
    if not any(each.files for each in imports.values()):
        raise UsageError("these files hold no answers and no judgments")
    for each in imports.values():
        each.add_baseline()
    for each in imports.values():
        each.record(reparse)
    summary.models, summary.judges = sorted(set(summary.models)), sorted(set(summary.judges))
    return summary


class _Match(Struct, frozen=True):
    """What one grading's verdicts share."""

    judge: str
    mode: str
    models: tuple[str, ...]
    held_out: bool


class _Import:
    """The files that share a benchmark and its questions."""

    def __init__(
        self,
        folder: RunFolder,
        benchmark: str,
        settings: BenchmarkSettings,
        summary: ImportSummary,
        tell: Callable[[str], None],
    ) -> None:
        self._folder, self._settings, self._summary, self._tell = folder, settings, summary, tell
        self._official = BENCHMARKS[benchmark]
        if self._official.notice:
            tell(self._official.notice)
        kinds = {False}
        if settings.questions:
            every, _ = read_questions(Path(settings.questions), benchmark)
            kinds = {question.held_out for question in every}
        # By whether they are held out. The two kinds never share a result.
        self._sets = {
            kind: load_benchmark(self._official, None, changed(settings, held_out=kind), tell)
            for kind in sorted(kinds)
        }
        name = self._sets[min(kinds)].names["questions"]
        self.index = QuestionIndex(
            name, [q for each in self._sets.values() for q in each.questions]
        )
        self.files = 0
        self._answers: dict[str, AnswerFile] = {}  # By label.
        self._matches: dict[_Match, dict[object, StoredVerdict]] = defaultdict(dict)
        self._sources: dict[str, Path] = {}  # By label, the first file that judges it.
        self._wordings: dict[tuple[str, bool], Wording] = {}  # By mode and kind.
        self._variants: dict[tuple[str, bool, str], Benchmark] = {}  # And by remarks.

    def read(self, path: Path, judge: str | None, reparse: bool) -> None:
        rows = read_json_rows(path)
        if (first := next(rows, None)) is None:
            self._tell(f"{path} is empty")
            return
        self.files += 1
        rows = chain([first], rows)
        if is_answer(first[1]):
            self._take_answers(read_answers(path, rows, self.index), "choices" in first[1])
            return
        file = read_verdicts(path, rows, self.index, self._official.baseline or "baseline")
        self._summary.skipped += file.skipped
        for verdict in file.verdicts:
            verdict = replace(verdict, judge=judge) if judge else verdict
            self._take_verdict(read_again(verdict) if reparse else verdict)
            for label in verdict.models:
                self._sources.setdefault(label, path)

    def _take_answers(self, file: AnswerFile, by_path: bool) -> None:
        """The label is the name that the same tool's judgments use."""
        named = "" if by_path else next(iter(file.answers.values())).model
        label = named or layout.label_of(file.path)
        if (other := self._answers.setdefault(label, file)).identity != file.identity:
            raise UsageError(f"{other.path} and {file.path} would both be {label}; rename one")
        self._summary.duplicates += file.duplicates
        self._summary.skipped += file.skipped

    def _take_verdict(self, verdict: StoredVerdict) -> None:
        held_out = self.index.by_id[verdict.question].held_out
        match = _Match(verdict.judge, verdict.mode, verdict.models, held_out)
        mirrored = replace(match, models=match.models[::-1])
        if mirrored != match and mirrored in self._matches:
            match, verdict = mirrored, verdict.from_other_side()
        if replaced := self._matches[match].get(verdict.item):
            self._summary.duplicates += 1
            self._summary.replaced_failures += failure_of(replaced) is not None
        self._matches[match][verdict.item] = verdict
        if (match.mode, held_out) not in self._wordings:
            graded = for_grading(
                self._sets[held_out], MODES[match.mode], self._settings, self._tell
            )
            self._wordings[match.mode, held_out] = Wording(graded, match.mode)

    def add_baseline(self) -> None:
        """Games against the stock baseline get its answers, as in a run."""
        label = self._official.baseline
        if label in self._answers or label not in self._sources:
            return
        if (path := baseline_file(self._official, self._settings, self._tell)) is None:
            return
        stock = read_answers(path, read_json_rows(path), self.index)
        for match in [match for match in self._matches if label in match.models]:
            if all(_shows(each, label, stock) for each in self._matches[match].values()):
                self._answers[label] = stock
                continue
            # A file may take the name for granted, and then its figure is not the benchmark's.
            other = f"not-{label}"
            self._tell(f"the opponent of {match.models[0]} is not {label}, so it is named {other}")
            models = tuple(other if name == label else name for name in match.models)
            self._sources.setdefault(other, self._sources[label])
            self._matches[replace(match, models=models)] = {
                item: replace(each, models=models)
                for item, each in self._matches.pop(match).items()
            }

    def record(self, reparsed: bool) -> None:
        for held_out, benchmark in self._sets.items():
            ids = {question.id for question in benchmark.questions}
            for label, file in self._answers.items():
                if not ids.isdisjoint(file.answers):
                    self._record_answers(benchmark, file, label)
            matches = {
                m: list(v.values()) for m, v in self._matches.items() if m.held_out == held_out
            }
            by_label: dict[str, list[StoredVerdict]] = defaultdict(list)
            for match, verdicts in matches.items():
                for label in match.models:
                    by_label[label] += verdicts
            plans = {
                name: self._plan_for(benchmark, name, found) for name, found in by_label.items()
            }
            for match, verdicts in matches.items():
                self._record_match(
                    match, [plans[name] for name in match.models], verdicts, reparsed
                )
            self._summary.models += plans

    def _record_answers(self, benchmark: Benchmark, file: AnswerFile, label: str) -> Plan:
        samples = max(answer.judged_samples for answer in file.answers.values())
        plan = record_answers(self._folder, benchmark, file, label, samples, command=_COMMAND)
        answered = sum(bool(row.call) for row in self._folder.answers[plan.id].values())
        self._summary.answers += answered
        self._summary.missing_answers += plan.expected - answered
        self._summary.models.append(label)
        return plan

    def _plan_for(self, benchmark: Benchmark, label: str, verdicts: list[StoredVerdict]) -> Plan:
        """The label's latest plan if these verdicts are about its answers, or else a new one."""
        folder, source = self._folder, self._sources[label]
        # An opponent with one sample meets every sample with it.
        samples = 1 + max((each.sample for each in verdicts if each.models[0] == label), default=0)
        bring_answers = samples == 1 and all(each.answers and each.turn == 1 for each in verdicts)
        plan = pairing.latest_plan(folder, label, benchmark)
        if plan and samples <= plan.samples and _fits(folder, plan, benchmark, verdicts):
            answered = {row.question for row in folder.answers[plan.id].values() if row.call}
            if not (bring_answers and answered < {each.question for each in verdicts}):
                return plan
        elif plan:
            self._tell(
                f"these judgments of {label} are not of the answers that {folder.path} holds, "
                f"so they stand alone as {label}, and those answers are now {label}~1"
            )
        if bring_answers:
            return self._record_answers(benchmark, _answers_in(source, label, verdicts), label)
        judged = sorted(
            [each.models, each.item, [[o.prompt, o.reply] for o in each.orders]]
            for each in verdicts
        )
        identity, origin = pairing.STAND_IN + digest([label, judged]), str(source.resolve())
        return add_plan(
            folder, benchmark, label, identity, samples=samples, origin=Origin(origin, _COMMAND)
        )

    def _record_match(
        self, match: _Match, plans: list[Plan], verdicts: list[StoredVerdict], reparsed: bool
    ) -> None:
        folder, summary = self._folder, self._summary
        # Games of one pair belong together, whichever model an earlier file named first.
        mirrored = plans[0].id != plans[-1].id and any(
            (old.plan, old.judge) == (plans[-1].id, match.judge)
            for old in folder.gradings[plans[0].id]
        )
        grading = self._grading(match, plans[::-1] if mirrored else plans, verdicts, reparsed)
        summary.judges.append(match.judge)
        ours, theirs = ("opponent", "model") if mirrored else ("model", "opponent")
        for verdict in verdicts:
            verdict = verdict.from_other_side() if mirrored else verdict
            row = verdict_row(folder, grading, self.index.by_id[verdict.question], verdict)
            folder.add(row)
            summary.failed += row.state != "scored"
            summary.scores += row.score is not None
            summary.model_1_wins += row.winner == ours
            summary.model_2_wins += row.winner == theirs
            summary.ties += row.winner == "tie"

    def _grading(
        self, match: _Match, plans: list[Plan], verdicts: list[StoredVerdict], reparsed: bool
    ) -> Grading:
        # Whatever sets these verdicts apart goes into the judge's identity, so that they are never
        # compared with others.
        remarks = ", read again by our parser" if reparsed else ""
        wording = self._wordings[match.mode, match.held_out]
        names = wording.benchmark.names
        if not all(wording.fits(each, self.index.by_id[each.question]) for each in verdicts):
            remarks += ", made with other prompts, references or wording"
            names = names | dict.fromkeys(["references", "prompts"], "the imported file's own")
        if (key := (match.mode, match.held_out, remarks)) not in self._variants:
            departures = [*wording.benchmark.departures, "imported judgments" + remarks]
            self._variants[key] = replace(wording.benchmark, names=names, departures=departures)
        return add_grading(
            self._folder,
            self._variants[key],
            plans[0],
            match.judge,
            pairing.IMPORTED_JUDGE + match.judge + remarks,
            mode=MODES[match.mode],
            opponent=plans[1] if len(plans) > 1 else None,
            is_baseline=plans[-1].label == self._official.baseline,
            samples=1 + max(each.judge_sample for each in verdicts),
        )


def _fits(
    folder: RunFolder, plan: Plan, benchmark: Benchmark, verdicts: list[StoredVerdict]
) -> bool:
    ours, theirs = (
        {question.id: question.turns for question in each.questions}
        for each in (benchmark, folder.benchmark(plan.inputs))
    )
    return ours == theirs and pairing.are_about(folder, plan, verdicts)


def _shows(verdict: StoredVerdict, label: str, file: AnswerFile) -> bool:
    answer = file.answers.get(verdict.question)
    return answer is None or pairing.shows(verdict, label, Reply(answer.samples[0][0] or "").answer)


def _answers_in(path: Path, label: str, verdicts: list[StoredVerdict]) -> AnswerFile:
    """Keyed by their questions' text, so that they equal AlpacaEval's own file of them."""
    answers = {
        each.question: StoredAnswer(
            each.asked or each.question, label, [[each.answers[each.models.index(label)]]]
        )
        for each in verdicts
    }
    return AnswerFile(path, identity_of(answers), answers)
