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
        news: AnyRow | None = row
        if isinstance(row, Plan):
            history = [plan for plan in self.plans[row.label] if plan.held_out == row.held_out]
            news = _after(history, row, lambda plan: (plan.id, plan.inputs))
        elif isinstance(row, Grading):
            history_ = [old for old in self.gradings[row.plan] if old.opponent == row.opponent]
            news = _after(history_, row, lambda old: (old.id, old.judge, old.opponent_label))
        elif isinstance(row, Mark):
            marks = self.marks[row.target]
            news = (
                _after(marks, row, lambda mark: mark.state)
                if marks or row.state != "clear"
                else None
            )
        elif isinstance(row, Answer):
            news = _correcting(self.answers[row.plan].get(row.item), row)
        elif isinstance(row, Verdict):
            news = _correcting(self.verdicts[row.grading].get(row.item), row)
        if news is not None:
            self._file.append(_encode(news))
            self._merge(news)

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


def _correcting(old: Item | None, row: Item) -> Item | None:
    """`row` as the successor of `old`, or None if it would change nothing."""
    if old is None:
        return row
    if replace(row, edition=old.edition) == old:
        return None
    row = replace(row, edition=old.edition + 1)
    return row if _rank(row) > _rank(old) else None


def _after(history: list[Dated], row: Dated, meaning: Callable[[Dated], object]) -> Dated | None:
    """`row` as the latest of `history`, even on a slow clock, or None if it says nothing new."""
    if not history:
        return row
    if meaning(history[-1]) == meaning(row):
        return None
    return replace(row, at=max(row.at, history[-1].at + 0.001))


def _insert(history: list[Dated], row: Dated) -> None:
    history.append(row)
    history.sort(key=lambda dated: dated.at)
