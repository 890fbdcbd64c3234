"""`mtbench import`: any mix of FastChat's answer, single and pairwise files."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from itertools import chain
from pathlib import Path

from msgspec import Struct, to_builtins
from msgspec.structs import asdict, replace

from mtbench.folder.records import add_grading, add_plan
from mtbench.folder.rows import Grading, Plan, Verdict
from mtbench.folder.store import RunFolder
from mtbench.formats import pairing
from mtbench.formats.answers import OTHER_QUESTIONS, AnswerFile, read_answers, record_answers
from mtbench.formats.judgments import (
    Judgment,
    follows_protocol,
    outcome_of,
    read_judgment,
    shows_question,
)
from mtbench.questions.answers import is_answer
from mtbench.questions.files import Rows, at_line, json_rows, read_text
from mtbench.questions.types import JUDGE_MAX_TOKENS, Benchmark, Question
from mtbench_backends.calls import Request, Usage
from mtbench_backends.errors import UsageError
from mtbench_backends.jsonl import FORMAT, digest

# One judge's judgments of one model or pair, by item.
Match = dict[tuple[str, int, int, int], Judgment]


class ImportSummary(Struct, kw_only=True):
    models: list[str] = []
    judges: list[str] = []
    answers: int = 0
    missing_answers: int = 0
    scores: int = 0
    # Pairwise games, from the side of each pair's first row.
    model_1_wins: int = 0
    model_2_wins: int = 0
    ties: int = 0
    failed: int = 0  # Judgments with no verdict: -1, or "error" in either order.
    duplicates: int = 0  # Rows that a later row replaced.
    replaced_failures: int = 0  # Those of them that were failed judgments.
    skipped: int = 0  # Rows for other questions than the benchmark's.

    def lines(self) -> list[str]:
        games = self.model_1_wins + self.model_2_wins + self.ties
        lines = [f"Imported {', '.join(self.models)}."]
        if self.answers:
            lines.append(f"{self.answers} answers; {self.missing_answers} missing or failed.")
        if self.judges:
            lines.append(
                f"{self.scores} scores and {games} pairwise verdicts by {', '.join(self.judges)}; "
                f"{self.failed} failed judgments, which give no score."
            )
        if games:
            lines.append(
                f"model_1 won {self.model_1_wins}, model_2 won {self.model_2_wins}, "
                f"and {self.ties} were ties."
            )
        lines.append(
            f"{self.duplicates} duplicate rows were replaced by later ones; "
            f"{self.replaced_failures} of them had failed."
        )
        if self.skipped:
            lines.append(f"{self.skipped} rows for other questions were left out.")
        return lines


def import_files(
    folder: RunFolder,
    benchmark: Benchmark,
    paths: Iterable[Path],
    *,
    reparse: bool = False,
    judge: str | None = None,
    tell: Callable[[str], None],
) -> ImportSummary:
    """`judge` names the judge, in place of the name in the rows."""
    importer = _Importer(folder, benchmark, reparse, judge, tell)
    # Every file is read before anything is written, so a bad one leaves the folder as it was.
    for path in paths:
        importer.read(path)
    importer.record()
    return importer.summary


class _Importer:
    def __init__(
        self,
        folder: RunFolder,
        benchmark: Benchmark,
        reparse: bool,
        judge: str | None,
        tell: Callable[[str], None],
    ) -> None:
        self.summary = ImportSummary()
        self._folder, self._benchmark = folder, benchmark
        self._reparse, self._judge, self._tell = reparse, judge, tell
        self._questions: dict[str, Question] = {q.id: q for q in benchmark.questions}
        self._answers: dict[str, AnswerFile] = {}  # By label.
        self._matches: dict[tuple[str, tuple[str, ...]], Match] = defaultdict(dict)
        self._variants: dict[tuple[str, ...], Benchmark] = {}

    def read(self, path: Path) -> None:
        rows = json_rows(path, read_text(path))
        if (first := next(rows, None)) is None:
            raise UsageError(f"{path} is empty")
        if not is_answer(first[1]):
            self._read_judgments(path, chain([first], rows))
            return
        file = read_answers(path, chain([first], rows), self._benchmark)
        # FastChat's judgments name a model by its answer file, whatever "model_id" says.
        if (other := self._answers.setdefault(path.stem, file)).identity != file.identity:
            raise UsageError(f"{other.path} and {path} would both be {path.stem}; rename one")

    def record(self) -> None:
        summary = self.summary
        for label, file in self._answers.items():
            samples = max(answer.judged_samples for answer in file.answers.values())
            plan = record_answers(self._folder, self._benchmark, file, label, samples)
            answered = sum(bool(row.call) for row in self._folder.answers[plan.id].values())
            summary.answers += answered
            summary.missing_answers += plan.expected - answered
            summary.duplicates += file.duplicates
            summary.skipped += len(file.answers.keys() - self._questions.keys())
        by_label: dict[str, list[Judgment]] = defaultdict(list)
        for (_, models), match in self._matches.items():
            for label in models:
                by_label[label] += match.values()
        plans = {label: self._plan_for(label, judged) for label, judged in by_label.items()}
        for (judge, models), match in self._matches.items():
            self._record_match(judge, [plans[label] for label in models], list(match.values()))
        summary.models = sorted({*self._answers, *plans})
        summary.judges = sorted({judge for judge, _ in self._matches})

    def _read_judgments(self, path: Path, rows: Rows) -> None:
        counts: Counter[bool] = Counter()  # By whether the row is about one of our questions.
        for line, row in rows:
            with at_line(path, line):
                judgment = read_judgment(row, path, self._reparse)
            question = self._questions.get(judgment.item[0])
            if question is None:
                self.summary.skipped += 1
                continue
            if judgment.item[1] > len(question.turns):
                raise UsageError(
                    f"{path}:{line}: question {question.id} has no turn {judgment.item[1]}; "
                    f"{OTHER_QUESTIONS}"
                )
            counts[shows_question(judgment, question)] += 1
            judgment = replace(judgment, judge=self._judge or judgment.judge)
            if (judgment.judge, judgment.models[::-1]) in self._matches:
                judgment = judgment.from_other_side()
            match = self._matches[judgment.judge, judgment.models]
            if replaced := match.get(judgment.item):
                self.summary.duplicates += 1
                self.summary.replaced_failures += outcome_of(replaced).state != "scored"
            match[judgment.item] = judgment
        if counts[True] <= counts[False]:
            name = self._benchmark.names["questions"]
            raise UsageError(f"{path} judges other questions than {name}; {OTHER_QUESTIONS}")

    def _plan_for(self, label: str, judgments: list[Judgment]) -> Plan:
        """The label's latest plan if these judgments are of its answers, or else a stand-in."""
        folder, benchmark = self._folder, self._benchmark
        samples = 1 + max(judgment.item[2] for judgment in judgments)
        plan = pairing.latest_plan(folder, label, benchmark)
        if plan is not None:
            asked = {q.id: q.turns for q in folder.benchmark(plan.inputs).questions}
            fits = asked == {q.id: q.turns for q in benchmark.questions}
            if fits and samples <= int(plan.protocol["samples"]) and self._are_of(plan, judgments):
                return plan
            self._tell(
                f"these judgments of {label} are not of the answers that {folder.path} holds, "
                f"so they stand alone as {label}, and those answers are now {label}~1"
            )
        content = digest([label, to_builtins(sorted(judgments, key=lambda j: (j.models, j.item)))])
        return add_plan(folder, benchmark, label, pairing.STAND_IN + content, samples=samples)

    def _are_of(self, plan: Plan, judgments: list[Judgment]) -> bool:
        folder = self._folder
        if plan.identity.startswith(pairing.STAND_IN):
            # There are no answers to look at, but a judge's prompt changes when they do.
            known = defaultdict(list)
            for grading in folder.gradings[plan.id]:
                models = tuple(filter(None, (grading.label, grading.opponent_label)))
                for item, verdict in folder.verdicts_of(grading).items():
                    known[grading.judge, models, item].append(verdict)
            return all(
                prompt == new.games[0].prompt and (prompt or reply == new.games[0].reply)
                for new in judgments
                for old in known[new.judge, new.models, new.item]
                for prompt, reply in [pairing.judged_texts(folder, old)]
            )
        # A name alone ties judgments to a file of answers, but not to a model that we ran.
        prompts = [(judgment.item[:3], judgment.games[0].prompt) for judgment in judgments]
        if not plan.identity.startswith(pairing.FILE) and not all(text for _, text in prompts):
            return False
        return not any(pairing.shows_other_answer(folder, plan, *shown) for shown in prompts)

    def _record_match(self, judge: str, plans: list[Plan], judgments: list[Judgment]) -> None:
        folder, summary = self._folder, self.summary
        # Games of one pair belong together, whichever model an earlier file named first.
        swapped = len(plans) > 1 and any(
            (old.plan, old.judge) == (plans[1].id, judge) for old in folder.gradings[plans[0].id]
        )
        grading = self._grading(judge, plans[::-1] if swapped else plans, judgments)
        for judgment in judgments:
            outcome = outcome_of(judgment)
            summary.failed += outcome.state != "scored"
            summary.scores += outcome.score is not None
            summary.model_1_wins += outcome.winner == "model"
            summary.model_2_wins += outcome.winner == "opponent"
            summary.ties += outcome.winner == "tie"
            folder.add(self._verdict(grading, judgment.from_other_side() if swapped else judgment))

    def _grading(self, judge: str, plans: list[Plan], judgments: list[Judgment]) -> Grading:
        # Whatever sets these judgments apart goes into the judge's identity, so that they are never
        # compared with others.
        remarks = ["read again by our parser"] if self._reparse else []
        names = self._benchmark.names
        if not all(
            follows_protocol(judgment, self._benchmark, self._questions[judgment.item[0]])
            for judgment in judgments
        ):
            remarks.append("made with other prompts, references or wording")
            names = names | dict.fromkeys(["references", "prompts"], "the imported file's own")
        if (key := tuple(remarks)) not in self._variants:
            departures = [*self._benchmark.departures, ", ".join(["imported judgments", *remarks])]
            self._variants[key] = replace(self._benchmark, names=names, departures=departures)
        return add_grading(
            self._folder,
            self._variants[key],
            plans[0],
            judge,
            ", ".join([pairing.IMPORTED_JUDGE + judge, *remarks]),
            opponent=plans[1] if len(plans) > 1 else None,
            samples=1 + max(judgment.item[3] for judgment in judgments),
        )

    def _verdict(self, grading: Grading, judgment: Judgment) -> Verdict:
        question, turn, sample, judge_sample = judgment.item
        calls = []
        for game in judgment.games:
            request = Request([{"role": "user", "content": game.prompt}], 0.0, JUDGE_MAX_TOKENS)
            identity = pairing.IMPORTED_JUDGE + grading.judge
            calls.append([pairing.remember(self._folder, identity, request, game.reply).place])
        return Verdict(
            v=FORMAT,
            grading=grading.id,
            question=question,
            category=self._questions[question].category,
            turn=turn,
            sample=sample,
            judge_sample=judge_sample,
            calls=calls,
            usage=Usage(dollars=None),
            **asdict(outcome_of(judgment)),
        )
