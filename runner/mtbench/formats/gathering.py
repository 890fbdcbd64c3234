"""All that the files of an import say, read before anything is written."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace as changed
from itertools import chain
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from mtbench.formats import layout, pairing
from mtbench.formats.answers import AnswerFile, QuestionIndex, read_answers
from mtbench.formats.tool import StoredVerdict
from mtbench.formats.verdicts import Wording, failure_of, read_again, read_verdicts
from mtbench.grading.benchmarks import BENCHMARKS, baseline_file, for_grading, load_benchmark
from mtbench.grading.modes import MODES
from mtbench.questions.answers import is_answer
from mtbench.questions.files import read_json_rows
from mtbench.questions.reading import read_questions
from mtbench.questions.settings import BenchmarkSettings
from mtbench.questions.types import MT_BENCH
from mtbench_backends.calls import Reply
from mtbench_backends.errors import UsageError


class Match(Struct, frozen=True):
    """What one grading's verdicts share."""

    judge: str
    mode: str
    models: tuple[str, ...]
    held_out: bool


class Gathered:
    """The files that share a benchmark and its questions."""

    def __init__(self, name: str, settings: BenchmarkSettings, tell: Callable[[str], None]) -> None:
        self.official, self._settings, self._tell = BENCHMARKS[name], settings, tell
        kinds = {False}
        if settings.questions:
            kinds = {each.held_out for each in read_questions(Path(settings.questions), name)[0]}
        # By whether they are held out. The two kinds never share a result.
        self.sets = {
            kind: load_benchmark(self.official, None, changed(settings, held_out=kind), tell)
            for kind in sorted(kinds)
        }
        questions = [question for each in self.sets.values() for question in each.questions]
        self.index = QuestionIndex(self.sets[min(kinds)].names["questions"], questions)
        self.answers: dict[str, AnswerFile] = {}  # By label.
        self.matches: dict[Match, dict[object, StoredVerdict]] = defaultdict(dict)  # By item.
        self.sources: dict[str, Path] = {}  # By label, the first file that judges it.
        self.wordings: dict[tuple[str, bool], Wording] = {}  # By mode and kind.
        self.skipped = self.duplicates = self.replaced_failures = 0  # As in ImportSummary.

    def read(self, path: Path, judge: str | None, reparse: bool) -> None:
        rows = read_json_rows(path)
        if (first := next(rows, None)) is None:
            self._tell(f"{path} is empty")
            return
        rows = chain([first], rows)
        if is_answer(first[1]):
            self._take_answers(read_answers(path, rows, self.index), "choices" in first[1])
            return
        file = read_verdicts(path, rows, self.index, self.official.baseline or "baseline")
        self.skipped += file.skipped
        for verdict in file.verdicts:
            verdict = replace(verdict, judge=judge) if judge else verdict
            self._take_verdict(read_again(verdict) if reparse else verdict)
            for label in verdict.models:
                self.sources.setdefault(label, path)

    def _take_answers(self, file: AnswerFile, by_path: bool) -> None:
        """The label is the name that the same tool's judgments use."""
        named = "" if by_path else next(iter(file.answers.values())).model
        label = named or layout.label_of(file.path)
        if (other := self.answers.setdefault(label, file)).identity != file.identity:
            raise UsageError(f"{other.path} and {file.path} would both be {label}; rename one")
        self.duplicates += file.duplicates
        self.skipped += file.skipped

    def _take_verdict(self, verdict: StoredVerdict) -> None:
        held_out = self.index.by_id[verdict.question].held_out
        match = Match(verdict.judge, verdict.mode, verdict.models, held_out)
        mirrored = replace(match, models=match.models[::-1])
        if mirrored != match and mirrored in self.matches:
            match, verdict = mirrored, verdict.from_other_side()
        if replaced := self.matches[match].get(verdict.item):
            self.duplicates += 1
            self.replaced_failures += failure_of(replaced) is not None
        self.matches[match][verdict.item] = verdict
        if (match.mode, held_out) not in self.wordings:
            graded = for_grading(self.sets[held_out], MODES[match.mode], self._settings, self._tell)
            self.wordings[match.mode, held_out] = Wording(graded, match.mode)

    def add_baseline(self) -> None:
        """Games against the stock baseline get its answers, as in a run."""
        label = self.official.baseline
        path = label in self.sources and baseline_file(self.official, self._settings, self._tell)
        if not path:
            return
        stock = read_answers(path, read_json_rows(path), self.index)
        for match in [match for match in self.matches if label in match.models]:
            if all(_shows(each, label, stock) for each in self.matches[match].values()):
                self.answers.setdefault(label, stock)
                continue
            # A file may take the name for granted, and then its figure is not the benchmark's.
            other = f"not-{label}"
            self._tell(f"the opponent of {match.models[0]} is not {label}, so it is named {other}")
            models = tuple(other if name == label else name for name in match.models)
            self.sources.setdefault(other, self.sources[label])
            self.matches[replace(match, models=models)] = {
                item: replace(each, models=models) for item, each in self.matches.pop(match).items()
            }


def gather(
    paths: Iterable[Path],
    settings: BenchmarkSettings,
    benchmark: str | None,
    judge: str | None,
    reparse: bool,
    tell: Callable[[str], None],
) -> list[Gathered]:
    """An export of ours says which benchmark and questions its files are about."""
    by_root: dict[Path | None, list[Path]] = defaultdict(list)
    for path in chain.from_iterable(map(layout.files_in, paths)):
        by_root[layout.root_of(path)].append(path)
    gathered: dict[tuple[str, str | None], Gathered] = {}
    for root, files in by_root.items():
        name, questions = benchmark or MT_BENCH, settings.questions
        if root and (exported := layout.exported_questions(root)):
            name = benchmark or exported.benchmark
            questions = questions or (None if exported.official else str(root / layout.QUESTIONS))
        if (name, questions) not in gathered:
            gathered[name, questions] = Gathered(name, changed(settings, questions=questions), tell)
        current = gathered[name, questions]
        if not questions:
            layout.refuse_other_wording(files[0], list(current.index.by_id.values()))
        for path in files:
            current.read(path, judge, reparse)
    for each in gathered.values():
        each.add_baseline()
    return list(gathered.values())


def _shows(verdict: StoredVerdict, label: str, file: AnswerFile) -> bool:
    answer = file.answers.get(verdict.question)
    return answer is None or pairing.shows(verdict, label, Reply(answer.samples[0][0] or "").answer)
