"""A run folder on disk: merges every process's rows, and appends this one's."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Self, TypeVar

import msgspec
from msgspec.structs import replace

from mtbench.benchmark.types import Benchmark
from mtbench.folder.rows import Answer, AnyRow, GpuTime, Grading, Mark, Plan, Verdict
from mtbench_backends.errors import CannotWrite, UsageError
from mtbench_backends.files import write_whole
from mtbench_backends.journal import Journal
from mtbench_backends.jsonl import Appender, digest, read_rows

Dated = TypeVar("Dated", Plan, Grading, Mark)
Item = TypeVar("Item", Answer, Verdict)
_encode = msgspec.json.Encoder().encode


class RunFolder:
    def __init__(self, path: Path, warn: Callable[[str], None] = lambda message: None) -> None:
        self.path = path
        self.journal = Journal(path / "calls", warn)
        # Histories run from the oldest row to the latest.
        self.plans: dict[str, list[Plan]] = defaultdict(list)  # By label.
        self.gradings: dict[str, list[Grading]] = defaultdict(list)  # By the plan on either side.
        self.marks: dict[str, list[Mark]] = defaultdict(list)
        self.gpu_time: dict[str, list[GpuTime]] = defaultdict(list)
        self.answers: dict[str, dict[tuple[str, int, int], Answer]] = defaultdict(dict)
        self.verdicts: dict[str, dict[tuple[str, int, int, int], Verdict]] = defaultdict(dict)
        self._file = Appender(path / "results")
        self._benchmarks: dict[str, Benchmark] = {}
        decoder: msgspec.json.Decoder[AnyRow] = msgspec.json.Decoder(AnyRow)
        for row, *_ in read_rows(path / "results", decoder, warn):
            self._merge(row)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._file.close()
        self.journal.close()

    def add(self, row: AnyRow) -> None:
        """Record a row, unless the folder already says the same: a resume writes nothing new."""
        if news := self._as_news(row):
            self._file.append(_encode(news))
            self._merge(news)

    def _as_news(self, row: AnyRow) -> AnyRow | None:
        """`row` in a form that outranks what it replaces, or None if it would change nothing."""
        if isinstance(row, Answer):
            return _next_edition(self.answers[row.plan].get(row.item), row)
        if isinstance(row, Verdict):
            return _next_edition(self.verdicts[row.grading].get(row.item), row)
        if isinstance(row, Plan):
            plans = [old for old in self.plans[row.label] if old.held_out == row.held_out]
            return _latest(plans, row, lambda plan: (plan.id, plan.inputs))
        if isinstance(row, Grading):
            gradings = [old for old in self.gradings[row.plan] if old.opponent == row.opponent]
            return _latest(gradings, row, lambda old: (old.id, old.judge, old.opponent_label))
        if isinstance(row, Mark):
            if row.state == "clear" and not self.standing(row.target):
                return None  # That is how everything starts.
            return _latest(self.marks[row.target], row, lambda mark: mark.state)
        return row

    def _merge(self, row: AnyRow) -> None:
        if isinstance(row, Answer):
            answers, item = self.answers[row.plan], row.item
            if item not in answers or _rank(row) > _rank(answers[item]):
                answers[item] = row
        elif isinstance(row, Verdict):
            verdicts, judged = self.verdicts[row.grading], row.item
            if judged not in verdicts or _rank(row) > _rank(verdicts[judged]):
                verdicts[judged] = row
        elif isinstance(row, Plan):
            _insert(self.plans[row.label], row)
        elif isinstance(row, Grading):
            for side in {row.plan, row.opponent} - {""}:
                _insert(self.gradings[side], row)
        elif isinstance(row, Mark):
            _insert(self.marks[row.target], row)
        elif row not in self.gpu_time[row.plan]:
            self.gpu_time[row.plan].append(row)

    def standing(self, target: str) -> Mark | None:
        """The mark that holds, if there is any."""
        marks = self.marks.get(target)
        return marks[-1] if marks else None

    def keep(self, benchmark: Benchmark) -> str:
        """Store a benchmark under `inputs/`, and return its name there."""
        for name, kept in self._benchmarks.items():
            if kept is benchmark:
                return name
        name = digest(msgspec.to_builtins(benchmark))
        path, content = self.path / "inputs" / f"{name}.json", _encode(benchmark)
        try:
            if not path.exists() or path.stat().st_size != len(content):
                write_whole(path, [content])
        except OSError as error:
            raise CannotWrite(f"cannot write {path}: {error.strerror}") from error
        self._benchmarks[name] = benchmark
        return name

    def benchmark(self, name: str) -> Benchmark:
        if name not in self._benchmarks:
            path = self.path / "inputs" / f"{Path(name).name}.json"
            try:
                self._benchmarks[name] = msgspec.json.decode(path.read_bytes(), type=Benchmark)
            except (OSError, msgspec.DecodeError) as error:
                raise UsageError(f"cannot read {path} ({error}): copy the whole folder") from error
        return self._benchmarks[name]


def _rank(row: Answer | Verdict) -> tuple[bool, int]:
    """A failure never replaces a success. Among equals the earliest wins, as in the journal."""
    return row.state in ("answered", "scored"), row.edition


def _next_edition(old: Item | None, row: Item) -> Item | None:
    """`row` as the successor of `old`, or None if it is the same or ranks lower."""
    if old is None:
        return row
    if replace(row, edition=old.edition) == old:
        return None
    row = replace(row, edition=old.edition + 1)
    return row if _rank(row) > _rank(old) else None


def _latest(history: list[Dated], row: Dated, meaning: Callable[[Dated], object]) -> Dated | None:
    """`row` as the latest of `history`, even on a slow clock, or None if it says nothing new."""
    if not history:
        return row
    if meaning(history[-1]) == meaning(row):
        return None
    return replace(row, at=max(row.at, history[-1].at + 0.001))


def _insert(history: list[Dated], row: Dated) -> None:
    history.append(row)
    history.sort(key=lambda dated: dated.at)
