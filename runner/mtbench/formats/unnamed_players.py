"""Who played, where a file of judgments does not say.

Arena-Hard's rows of 2024 name no baseline, and its forks have baselines of their own. AlpacaEval's
name a side only if its outputs had a `generator`.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from mtbench.formats import layout
from mtbench.formats.answers import QuestionIndex, read_answers
from mtbench.formats.judged_answers import JudgedAnswers, answers_shown, differ
from mtbench.formats.layout import without_whitespace
from mtbench.formats.tool import StoredVerdict
from mtbench.questions.files import read_json_rows
from mtbench_backends.activity import Activity
from mtbench_backends.errors import UsageError
from mtbench_backends.store.jsonl import digest

AnswerTo = Callable[[str], str | None]  # A model's answer to the question of an id, if it has one.
_MODEL, _OPPONENT = 0, 1
_UNKNOWN = "unknown-"


class KnownAnswers(NamedTuple):
    source: Path
    answer_to: AnswerTo


class PlayerNamer:
    """`known` has answers that a game may show, by label, and `judged` those in games with names.

    `unnamed` has each file's games that lack a name. `baseline` is --baseline.
    """

    def __init__(
        self,
        index: QuestionIndex,
        known: dict[str, KnownAnswers],
        judged: JudgedAnswers,
        unnamed: list[list[StoredVerdict]],
        baseline: str | None,
        activity: Activity,
    ) -> None:
        self._index, self._known, self._judged, self._unnamed = index, known, judged, unnamed
        self._baseline, self._activity = baseline, activity

    def with_names(self, path: Path, verdicts: list[StoredVerdict]) -> list[StoredVerdict]:
        """For one file's games of one pair."""
        judged = {
            label: KnownAnswers(source, partial(self._judged.first_answer, label))
            for label, source in self._judged.sources.items()
        }
        model, opponent = verdicts[0].models
        if not model:
            model = self._model(path, verdicts)
            _refuse_taken(path, verdicts, model, (self._known | judged).get(model))
        opponent = opponent or self._opponent(path, verdicts, model, judged | self._known)
        return [replace(verdict, models=(model, opponent)) for verdict in verdicts]

    def _model(self, path: Path, verdicts: list[StoredVerdict]) -> str:
        if path.name != layout.ANNOTATIONS:
            return path.stem
        folder = layout.model_folder(path, verdicts[0].annotator)
        for file in sorted(folder.glob("[!.]*.json")):
            with suppress(UsageError):  # Then it holds no answers.
                outputs = read_answers(file, read_json_rows(file), self._index)
                if _text_shown(verdicts, _MODEL, outputs.first_answer):
                    return outputs.model or layout.label_of(file)
        return folder.name

    def _opponent(
        self, path: Path, verdicts: list[StoredVerdict], model: str, known: dict[str, KnownAnswers]
    ) -> str:
        generator = verdicts[0].generator
        if _words(model) <= _words(generator):  # As llama-sft, in the folder sft.
            generator = ""
        claimed = self._baseline or generator
        shown = {
            label: _text_shown(verdicts, _OPPONENT, each.answer_to) for label, each in known.items()
        }
        # One model's answers may be the start of another's, or be kept under two labels.
        found = max(shown, key=lambda label: (shown[label] or 0, label == claimed), default="")
        if shown.get(found) and not found.startswith(_UNKNOWN):
            if self._baseline and found != self._baseline:
                self._activity.tell(f"{path} shows the answers of {found}, not of {self._baseline}")
            elif claimed not in ("", found):
                self._refuse_doubt(path, generator, found, known[found].source)
            return found
        # If only games of this import disagree, `JudgedAnswers` refuses them: either may be right.
        if claimed in self._known and shown[claimed] == 0:
            self._activity.tell(f"{path} shows other answers than those of {claimed}")
        elif self._baseline:
            return self._baseline
        elif generator and not shown.get(found) and not self._has_other_generator(verdicts):
            return generator
        return found if shown.get(found) else self._unknown_opponent(path, verdicts)

    def _has_other_generator(self, verdicts: list[StoredVerdict]) -> bool:
        """A generator is not the name of references that also come with another, or none."""
        references = _opponents_answers(verdicts)
        return any(
            others[0].generator != verdicts[0].generator
            and _text_shown(others, _OPPONENT, references.get)
            for others in self._unnamed
        )

    def _refuse_doubt(self, path: Path, generator: str, found: str, source: Path) -> None:
        """An earlier import may have taken a model's own generator for its opponent's."""
        if _is_another(path, source) and found not in self._judged.sources:
            raise UsageError(
                f"{path} has the references that were imported from {source} as {found}, but its "
                f"generator is {generator}. If they are {found}'s, add --baseline {found}; if not, "
                "import both files together into a new --out"
            )

    def _unknown_opponent(self, path: Path, verdicts: list[StoredVerdict]) -> str:
        """Two opponents must not share one, or their models would be ranked together."""
        # With no answers to hash, use the folder: in Arena-Hard its files share one baseline.
        label = _UNKNOWN + digest(_opponents_answers(verdicts) or str(path.resolve().parent))[:6]
        if label not in self._judged.sources:
            how = ". To name it, import into a new --out with --baseline NAME"
            self._activity.tell(
                f"{path} does not say who the opponent is, so it is called {label}"
                + ("" if self._baseline else how)
            )
        return label


def _refuse_taken(
    path: Path, verdicts: list[StoredVerdict], model: str, had: KnownAnswers | None
) -> None:
    """Two files' places may give one name, so their texts must show that they are one model."""
    if had and _is_another(path, had.source) and not _text_shown(verdicts, _MODEL, had.answer_to):
        raise UsageError(
            f"{path} names no model, and its path gives it the label {model}, which {had.source} "
            "already uses for other answers. Move it to NAME/annotations.json, with a name of "
            "its own, or give its rows a generator_2"
        )


def _is_another(path: Path, source: Path) -> bool:
    """Whether `source` is a file of the same kind in another folder."""
    return source.name == path.name and source.resolve() != path.resolve()


def _words(name: str) -> set[str]:
    return set(re.split(r"[\W_]+", name.lower()))


def _opponents_answers(verdicts: list[StoredVerdict]) -> dict[str, str | None]:
    return {v.question: shown[_OPPONENT] for v in verdicts if (shown := answers_shown(v))}


def _text_shown(verdicts: list[StoredVerdict], side: int, answer_to: AnswerTo) -> int | None:
    """How much of these answers' text the games show on that side.

    0 if any game shows another answer, and None if there is nothing to compare.
    """
    total = 0
    for verdict in verdicts:
        if not (verdict.answers or verdict.prompt):
            continue
        if answer := without_whitespace(answer_to(verdict.question) or ""):
            fits = _stands_on(side, verdict, answer)
            if fits is False:
                return 0
            total += len(answer) if fits else 0
    return total or None


def _stands_on(side: int, verdict: StoredVerdict, squeezed: str) -> bool | None:
    """None if the game does not tell, as for an answer that only repeats the question."""
    if shown := answers_shown(verdict):
        return None if shown[side] is None else not differ(shown[side], squeezed)
    # Forks reword the prompts, but the opponent's answer still comes earlier in the first one.
    first, second = (without_whitespace(order.prompt) for order in verdict.orders)
    place, swapped_place = first.find(squeezed), second.find(squeezed)
    if place < 0 or 0 <= swapped_place < place:
        return False
    return True if place < swapped_place or first == second else None
