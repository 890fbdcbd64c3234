"""`mtbench export`: results as the files of the benchmark's own tool."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import orjson
from msgspec import Struct, to_builtins

from mtbench.folder.results import Graded, Result
from mtbench.folder.rows import POINTS, Verdict
from mtbench.folder.store import RunFolder
from mtbench.formats.layout import QUESTIONS, ExportedQuestions, exported_questions
from mtbench.formats.tool import EXPORT_MARK, JsonRow, StoredJudgment, StoredVerdict
from mtbench.formats.verdicts import ExtraKeys, tool_for
from mtbench.grading.mode import Score
from mtbench.grading.modes import MODES
from mtbench.questions.answers import StoredAnswer
from mtbench.questions.benchmarks import BENCHMARKS
from mtbench.questions.pool import read_questions
from mtbench.questions.types import Benchmark, Question
from mtbench_backends.activity import Activity
from mtbench_backends.calls import CallRef
from mtbench_backends.errors import UsageError
from mtbench_backends.store.jsonl import digest

# Rows are made only as they are written, so no more than one is ever in memory.
LazyRows = Iterator[JsonRow]
_ITEMS_CSV = "write every conversation with `mtbench report --items-csv FILE --text`"


class ExportSummary(Struct, kw_only=True):
    files: list[str] = []
    answers: int = 0  # Conversations.
    scores: int = 0
    pairwise: int = 0
    left_out: int = 0  # Conversations and judgments that failed, are unfinished or are in doubt.
    failed_runs: dict[str, str] = {}  # As Result.failed, by label.

    def lines(self) -> list[str]:
        return [
            *(f"Wrote {file}" for file in self.files),
            f"{self.answers} conversations, {self.scores} scores and {self.pairwise} games; "
            f"{self.left_out} failed or unfinished items were left out.",
        ]


class _FileNames:
    """Gives each thing a file name that is safe, and unique even where letter case is ignored."""

    def __init__(self) -> None:
        self._assigned: dict[tuple[str, object], str] = {}

    def assign(self, wanted: str, thing: object = None) -> str:
        """The same arguments always get the same name."""
        if (wanted, thing) not in self._assigned:
            safe = re.sub(r"[^\w.+@ -]|^\.", "_", wanted).encode()[:180].decode(errors="ignore")
            taken = {name.casefold() for name in self._assigned.values()}
            names = chain([safe], (f"{safe}-{n}" for n in range(2, len(taken) + 2)))
            self._assigned[wanted, thing] = next(n for n in names if n.casefold() not in taken)
        return self._assigned[wanted, thing]


def export(folder: RunFolder, results: list[Result], to: Path, activity: Activity) -> ExportSummary:
    """A label may have a result for each judge."""
    by_questions = defaultdict(list)
    for result in results:
        by_questions[result.plan.held_out, result.plan.protocol["questions"]].append(result)
    files: dict[Path, list[LazyRows]] = defaultdict(list)
    places, exports = _FileNames(), []
    try:
        for number, (key, group) in enumerate(by_questions.items()):
            # Each tool keeps one set of questions in a folder.
            name = places.assign("held_out" if key[0] else "other_questions", key) if number else ""
            exports.append(_Export(folder, group, activity))
            for path, rows in exports[-1].files(to / name):
                files[path].append(rows)
        written = _write_all(to, files)
    except OSError as error:
        raise UsageError(f"cannot write to {to}: {error.strerror}") from error
    for path in sorted(set(to.glob("model_*/**/*.jsonl")) - set(files)):
        activity.tell(f"{path} already existed, and is not part of this export")
    return ExportSummary(
        files=list(map(str, written)),
        answers=sum(each.counts.answers for each in exports),
        scores=sum(each.counts.scores for each in exports),
        pairwise=sum(each.counts.pairwise for each in exports),
        left_out=sum(each.counts.left_out for each in exports),
    )


class _Export:
    """The files of results that share their questions."""

    def __init__(self, folder: RunFolder, results: list[Result], activity: Activity) -> None:
        self.counts = ExportSummary()  # Complete once all its rows have been written.
        self._folder, self._results, self._activity = folder, results, activity
        self._benchmark = folder.benchmark(results[0].plan.inputs)
        self._spec = BENCHMARKS[self._benchmark.name]
        self._models = _FileNames()
        if MODES[self._spec.mode].by_criteria:
            raise UsageError(f"{self._spec.title} has no file format for verdicts; {_ITEMS_CSV}")
        self._tool = tool_for(self._spec.mode)
        if logged := next((q for q in self._benchmark.questions if q.context), None):
            raise UsageError(
                f"question {logged.id} of {results[0].label} has a history or tools, which the "
                f"files of {self._tool.name} cannot hold; leave it out with --only, or {_ITEMS_CSV}"
            )

    def files(self, to: Path) -> Iterator[tuple[Path, LazyRows]]:
        # Answers lie under the same names on every benchmark.
        if (earlier := exported_questions(to)) and earlier.benchmark != self._spec.name:
            raise UsageError(f"{to} holds an export of {earlier.benchmark}; choose another --to")
        if not _already_there(to / QUESTIONS, self._benchmark.questions):
            yield to / QUESTIONS, self._question_rows()
        for result in {result.label: result for result in self._results}.values():
            name = self._models.assign(result.label)
            if name != result.label:
                self._activity.tell(
                    f"{result.label} is exported as {name}, since the label is used as a file name"
                )
            if result.doubt:
                self._activity.tell(f"{result.label} is left out: {result.doubt}")
                self.counts.left_out += len(self._benchmark.questions)
            elif result.answers:
                yield to / self._tool.answers_path(name), self._answer_rows(result)
        judged: dict[object, Graded] = {}
        for graded in chain.from_iterable(result.gradings for result in self._results):
            # A game stands in the results of both its players.
            sides = frozenset([graded.grading.label, graded.grading.opponent_label])
            judged.setdefault((graded.grading.id, sides), graded)
        # The tools rank all that one judge gave, so each protocol gets a name of its own.
        judges: dict[bool, _FileNames] = defaultdict(_FileNames)
        for graded in map(self._as_played, judged.values()):
            grading = graded.grading
            if grading.mode.by_criteria or grading.mode.form.scale:
                self._activity.tell(
                    f"The verdicts on {grading.label} are left out, since {self._tool.name} would "
                    f"take them for ratings from 1 to 10; {_ITEMS_CSV}."
                )
                continue
            judge = judges[bool(grading.opponent)].assign(grading.judge, digest(grading.protocol))
            labels = filter(None, (grading.label, grading.opponent_label))
            models = tuple(map(self._models.assign, labels))
            path = tool_for(grading.protocol["mode"]).verdicts_path(judge, models)
            yield to / path, self._verdict_rows(graded, judge, models)

    def _as_played(self, graded: Graded) -> Graded:
        stored = self._folder.gradings[graded.grading.plan]
        first = next(grading.plan for grading in stored if grading.id == graded.grading.id)
        return graded if first == graded.grading.plan else graded.from_other_side()

    def _question_rows(self) -> LazyRows:
        about = to_builtins(ExportedQuestions(self._spec.name, _is_whole(self._benchmark)))
        for question in self._benchmark.questions:
            row = to_builtins(question)
            row.pop("open_ended", None)
            row.pop("logged", None)
            row["required_temperature"] = row.pop("temperature")
            named = {"question_id": _id(row.pop("id"))}
            yield named | row | self._tool.question_row(question) | about

    def _answer_rows(self, result: Result) -> LazyRows:
        plan, name = result.plan, self._models.assign(result.label)
        rows = {answer.item: answer for answer in result.answers if answer.call}
        for question in self._benchmark.questions:
            turns = range(1, len(question.turns) + 1)
            items = [[(question.id, turn, n) for turn in turns] for n in range(plan.samples)]
            if not all(item in rows for item in chain(*items)):
                self.counts.left_out += 1
                continue
            self.counts.answers += 1
            samples = [[self._reply(rows[item].call) for item in sample] for sample in items]
            answer = StoredAnswer(question.id, name, [list(each) for each in samples])
            row: JsonRow = {"question_id": _id(question.id)}
            if plan.samples > 1 or len(turns) > 1:  # Not every tool has keys for these.
                row |= {"samples": plan.samples, "choices": [{"turns": each} for each in samples]}
            row |= self._tool.answer_row(question, answer, rows[items[0][0]].official_style)
            yield row | {"tstamp": plan.at}

    def _verdict_rows(self, graded: Graded, judge: str, models: tuple[str, ...]) -> LazyRows:
        grading, mode = graded.grading, graded.grading.protocol["mode"]
        tool, benchmark = tool_for(mode), self._folder.benchmark(grading.inputs)
        questions = benchmark.questions
        numbers = {question.id: number for number, question in enumerate(questions)}
        places = _official_places(benchmark)
        verdicts = [verdict for verdict in graded.verdicts if verdict.state == "scored"]
        self.counts.left_out += grading.expected - len(verdicts)
        self.counts.pairwise += len(verdicts) * bool(grading.opponent)
        self.counts.scores += len(verdicts) * (not grading.opponent)
        for verdict in sorted(verdicts, key=lambda verdict: numbers[verdict.question]):
            scores = _scores(verdict)
            orders = zip(scores, verdict.calls, verdict.swapped, strict=False)
            plans = (grading.plan, grading.opponent) if tool.keeps_answers else ()
            stored = StoredVerdict(
                judge=judge,
                mode=mode,
                models=models,
                question=verdict.question,
                turn=verdict.turn,
                orders=tuple(self._order(*order) for order in orders),
                answers=tuple(self._answer_to(plan, verdict) for plan in plans),
            )
            known = mode in tool.modes
            needs_scores = grading.opponent and not (known and scores)
            extra = ExtraKeys(
                sample=verdict.sample,
                judge_sample=verdict.judge_sample,
                mtbench_mode="" if known else mode,
                mtbench_readings=[(s.value, s.weight) for s in scores] if needs_scores else None,
                against_baseline=bool(grading.baseline) and grading.baseline == grading.opponent,
            )
            question = questions[numbers[verdict.question]]
            row = tool.verdict_row(stored, question, places.get(question.id))
            row = {"question_id": _id(verdict.question), **row, "tstamp": grading.at}
            yield row | to_builtins(extra)

    def _order(self, score: Score, calls: list[CallRef], swapped: bool) -> StoredJudgment:
        """The judgment is followed by any verdict that the judge was then asked for."""
        request, reply = self._folder.journal.read(calls[0])
        judgment = "\n\n".join([reply.answer, *map(self._reply, calls[1:])])
        return StoredJudgment(score, request.messages[-1]["content"], judgment, swapped)

    def _answer_to(self, plan: str, verdict: Verdict) -> str:
        row = self._folder.answer_in(plan, *verdict.item[:3])
        return self._reply(row.call if row else None)

    def _reply(self, place: CallRef | None) -> str:
        return self._folder.journal.read(place)[1].answer if place else ""


def _is_whole(benchmark: Benchmark) -> bool:
    """Whether it has the benchmark's own questions, and all of them."""
    return benchmark.names["questions"] == BENCHMARKS[benchmark.name].title


def _official_places(benchmark: Benchmark) -> dict[str, int]:
    """By id. Under --limit a question's place in the run is that of another in the benchmark."""
    ids = [question.id for question in benchmark.questions] if _is_whole(benchmark) else []
    table = benchmark.length_table
    return {id: place for place, id in enumerate(table.difficulty if table else ids)}


def _scores(verdict: Verdict) -> list[Score]:
    if verdict.score is not None:
        return [Score(verdict.score)]
    exact = [Score(*score) for score in verdict.readings]
    return exact or [Score(POINTS[winner]) for winner in verdict.orders]


def _id(question: str) -> int | str:
    return int(question) if re.fullmatch(r"0|[1-9][0-9]{0,14}", question) else question


def _already_there(path: Path, questions: list[Question]) -> bool:
    """Whether the user's own question file, as in a copy of FastChat, has all these questions."""
    if not path.is_file() or _replaceable(path):
        return False
    theirs = {question.id: question.turns for question in read_questions(path)[0]}
    return all(theirs.get(question.id) == question.turns for question in questions)


def _replaceable(path: Path) -> bool:
    if not path.exists():
        return True
    with path.open("rb") as file:
        return all(f'"{EXPORT_MARK}":'.encode() in line for line in file if line.strip(b"[] \r\n"))


def _write_all(to: Path, files: dict[Path, list[LazyRows]]) -> list[Path]:
    """No file is replaced until all are written. One that would have no rows is not kept."""
    for path in files:
        if not _replaceable(path):
            raise UsageError(f"{path} holds rows that mtbench did not write; choose another --to")
    to.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".partial-", dir=to) as aside:
        drafts = {path: Path(aside, f"{number}{path.suffix}") for number, path in enumerate(files)}
        written = [path for path in files if _write(drafts[path], chain(*files[path]))]
        for path in written:
            path.parent.mkdir(parents=True, exist_ok=True)
        for path in written:
            drafts[path].replace(path)
    for path in files.keys() - written:
        path.unlink(missing_ok=True)
    return written


def _write(path: Path, rows: LazyRows) -> int:
    """A row to a line, in a JSON array too. Returns their number."""
    opening, between, closing = (
        (b"[\n", b",\n", b"\n]\n") if path.suffix == ".json" else (b"", b"\n", b"\n")
    )
    count = 0
    with path.open("wb") as file:
        for count, row in enumerate(rows, 1):
            file.writelines(
                [opening if count == 1 else between, orjson.dumps(row | {EXPORT_MARK: True})]
            )
        file.write(closing)
    return count
