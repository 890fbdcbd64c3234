"""Reading all the files of an import, before anything is written."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace as changed
from functools import cached_property
from itertools import chain
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from mtbench.folder.rows import Plan
from mtbench.folder.store import RunFolder
from mtbench.formats import layout, pairing
from mtbench.formats.answers import AnswerFile, QuestionIndex, read_answers
from mtbench.formats.judged_answers import JudgedAnswers
from mtbench.formats.tool import StoredVerdict
from mtbench.formats.unnamed_players import KnownAnswers, PlayerNamer
from mtbench.formats.verdicts import PromptWording, failure_of, read_verdicts, reparsed
from mtbench.grading.loading import baseline_file, for_grading, load_benchmark
from mtbench.grading.modes import MODES
from mtbench.questions.answers import is_answer
from mtbench.questions.benchmarks import BENCHMARKS
from mtbench.questions.files import read_json_rows
from mtbench.questions.load import QuestionSettings
from mtbench.questions.pool import read_questions
from mtbench.questions.types import MT_BENCH
from mtbench_backends.activity import Activity
from mtbench_backends.errors import UsageError


class GradingKey(Struct, frozen=True):
    """What the verdicts of one grading have in common."""

    judge: str
    mode: str
    models: tuple[str, ...]
    held_out: bool


class ImportOptions(Struct, frozen=True, kw_only=True):
    benchmark: str | None = None
    reparse: bool = False
    judge: str | None = None  # Its name, in place of that in the rows.
    baseline: str | None = None  # The opponent in games that name none.


class ImportedFiles:
    """The answers and verdicts of files that share a benchmark and its questions.

    Call `read` for each file, and then `resolve_players` once.
    """

    def __init__(
        self,
        name: str,
        settings: QuestionSettings,
        options: ImportOptions,
        activity: Activity,
    ) -> None:
        self.spec, self._settings, self._activity = BENCHMARKS[name], settings, activity
        self._options = options
        kinds = {False}
        if settings.questions:
            kinds = {each.held_out for each in read_questions(str(settings.questions), name)[0]}
        # By whether they are held out. The two kinds never share a result.
        self.sets = {
            kind: load_benchmark(self.spec, None, changed(settings, held_out=kind), activity)
            for kind in sorted(kinds)
        }
        questions = [question for each in self.sets.values() for question in each.questions]
        self.index = QuestionIndex(self.sets[min(kinds)].names["questions"], questions)
        self.answers: dict[str, AnswerFile] = {}  # By label.
        self.verdicts: dict[GradingKey, dict[object, StoredVerdict]] = defaultdict(dict)  # By item.
        self.judged = JudgedAnswers()
        self.wordings: dict[tuple[str, bool], PromptWording] = {}  # By mode and kind.
        self.skipped = self.duplicates = self.replaced_failures = 0  # As in ImportSummary.
        # Judgments wait until all answers have been read, since those may say who played.
        self._named: list[tuple[Path, list[StoredVerdict]]] = []
        self.unnamed: dict[tuple[Path, tuple[str, ...]], list[StoredVerdict]] = defaultdict(list)

    def read(self, path: Path) -> None:
        rows = read_json_rows(path)
        if (first := next(rows, None)) is None:
            self._activity.tell(f"{path} is empty")
            return
        rows = chain([first], rows)
        if is_answer(first[1]):
            self._take_answers(read_answers(path, rows, self.index), "choices" in first[1])
            return
        file = read_verdicts(path, rows, self.index)
        self.skipped += file.skipped
        named: list[StoredVerdict] = []
        self._named.append((path, named))
        for verdict in file.verdicts:
            verdict = replace(verdict, judge=self._options.judge or verdict.judge)
            verdict = reparsed(verdict) if self._options.reparse else verdict
            (named if all(verdict.models) else self.unnamed[path, verdict.models]).append(verdict)

    def resolve_players(self, folder: RunFolder) -> None:
        for path, verdicts in self._named:
            self._take_verdicts(path, verdicts)
        self._take_unnamed(folder)
        # Games against the stock baseline get its answers, as in a run.
        if self.spec.baseline in self.judged.sources and self._stock:
            self.answers.setdefault(self.spec.baseline, self._stock)

    def _take_unnamed(self, folder: RunFolder) -> None:
        if not self.unnamed:
            return
        benchmark = self.sets[min(self.sets)]
        latest = {label: pairing.latest_plan(folder, label, benchmark) for label in folder.plans}
        plans = {label: plan for label, plan in latest.items() if plan}
        known, every = self._known(folder, plans), list(self.unnamed.values())
        names = PlayerNamer(
            self.index, known, self.judged, every, self._options.baseline, self._activity
        )
        for (path, _), unnamed in self.unnamed.items():
            games = names.with_names(path, unnamed)
            if games[0].against_itself:
                self.skipped += len(games)
                continue
            model, opponent = games[0].models
            if model in plans and (other := pairing.other_opponent(folder, plans[model], games)):
                raise UsageError(
                    f"{folder.path} already holds the judgments in {path}, with {other} as the "
                    f"opponent, and they would be counted again against {opponent}; import into a "
                    "new --out"
                )
            self._take_verdicts(path, games)

    def _known(self, folder: RunFolder, plans: dict[str, Plan]) -> dict[str, KnownAnswers]:
        """The answers that a game with no names may show, besides those in other games."""
        known: dict[str, KnownAnswers] = {}
        games = chain.from_iterable(self.unnamed.values())
        if not any(game.prompt or game.answers for game in games):
            return known
        stock = {self.spec.baseline: self._stock} if self._stock else {}
        for label, file in chain(stock.items(), self.answers.items()):
            known.setdefault(label, KnownAnswers(file.path, file.first_answer))
        for label, plan in plans.items():
            source = Path(plan.origin.source)
            known.setdefault(label, KnownAnswers(source, pairing.first_answers(folder, plan)))
        return known

    def _take_answers(self, file: AnswerFile, by_path: bool) -> None:
        """The label is the name that the same tool's judgments use."""
        label = layout.label_of(file.path) if by_path or not file.model else file.model
        if (other := self.answers.setdefault(label, file)).identity != file.identity:
            raise UsageError(
                f"{other.path} and {file.path} would both be labelled {label}; rename one"
            )
        self.duplicates += file.duplicates
        self.skipped += file.skipped

    def _take_verdicts(self, path: Path, verdicts: list[StoredVerdict]) -> None:
        """Of one file. A row that a later one replaces says nothing of who played."""
        last = {(v.judge, v.mode, frozenset(v.models), v.item): v for v in verdicts}
        by_pair = defaultdict(list)
        for verdict in last.values():
            by_pair[frozenset(verdict.models)].append(verdict)
        names = {
            pair: {label: self._true_name(label, games) for label in games[0].models}
            for pair, games in by_pair.items()
        }

        def renamed(verdict: StoredVerdict) -> StoredVerdict:
            true = names[frozenset(verdict.models)]
            return replace(verdict, models=tuple(true[label] for label in verdict.models))

        for verdict in last.values():
            self.judged.add(path, renamed(verdict))
        for verdict in verdicts:
            self._take_verdict(renamed(verdict))

    def _true_name(self, label: str, games: list[StoredVerdict]) -> str:
        """A file may take its baseline's name for granted, though it shows other answers."""
        models = games[0].models
        is_baseline = games[0].against_baseline and label == models[-1]
        own = self.answers.get(label) if is_baseline else None
        file = self._stock if label == self.spec.baseline else own
        firsts = (game for game in games if game.sample == 0)
        if not file or all(pairing.shows(v, label, file.first_answer(v.question)) for v in firsts):
            return label
        self._activity.tell(
            f"the opponent of {models[0]} has other answers than {label}, so it is labelled "
            f"not-{label}"
        )
        return f"not-{label}"

    def _take_verdict(self, verdict: StoredVerdict) -> None:
        held_out = self.index.by_id[verdict.question].held_out
        key = GradingKey(verdict.judge, verdict.mode, verdict.models, held_out)
        mirrored = replace(key, models=key.models[::-1])
        if mirrored != key and mirrored in self.verdicts:
            key, verdict = mirrored, verdict.from_other_side()
        if replaced := self.verdicts[key].get(verdict.item):
            self.duplicates += 1
            self.replaced_failures += failure_of(replaced) is not None
        self.verdicts[key][verdict.item] = verdict
        if (key.mode, held_out) not in self.wordings:
            graded = for_grading(
                self.sets[held_out], MODES[key.mode], self._settings, self._activity
            )
            self.wordings[key.mode, held_out] = PromptWording(graded, key.mode)

    @cached_property
    def _stock(self) -> AnswerFile | None:
        """The stock baseline's answers."""
        path = baseline_file(self.spec, self._settings, self._activity, self.index.by_id.values())
        return read_answers(path, read_json_rows(path), self.index) if path else None


def read_files(
    folder: RunFolder,
    paths: Iterable[Path],
    settings: QuestionSettings,
    options: ImportOptions,
    activity: Activity,
) -> list[ImportedFiles]:
    """An export of ours says which benchmark and questions its files are about."""
    by_root: dict[Path | None, list[Path]] = defaultdict(list)
    for path in chain.from_iterable(map(layout.files_in, paths)):
        by_root[layout.root_of(path)].append(path)
    groups: dict[tuple[str, object], ImportedFiles] = {}
    for root, files in by_root.items():
        name, questions = options.benchmark or MT_BENCH, settings.questions
        if root and (exported := layout.exported_questions(root)):
            name = options.benchmark or exported.benchmark
            questions = questions or (None if exported.official else str(root / layout.QUESTIONS))
        if (name, questions) not in groups:
            chosen = changed(settings, questions=questions)
            groups[name, questions] = ImportedFiles(name, chosen, options, activity)
        current = groups[name, questions]
        if not questions:
            layout.refuse_other_wording(files[0], list(current.index.by_id.values()))
        for path in files:
            current.read(path)
    if options.baseline and not any(each.unnamed for each in groups.values()):
        activity.tell(
            "--baseline is not used, since no judgment in these files lacks an opponent's name"
        )
    for each in groups.values():
        each.resolve_players(folder)
    return list(groups.values())
