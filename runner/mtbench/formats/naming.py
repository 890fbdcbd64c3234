"""Who played, where a file of judgments does not say.

Arena-Hard's rows of 2024 name no baseline, and its forks have baselines of their own. AlpacaEval's
name a side only if its outputs had a `generator`.
"""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from mtbench.formats import layout
from mtbench.formats.answers import QuestionIndex, read_answers
from mtbench.formats.layout import squeeze
from mtbench.formats.tool import StoredVerdict
from mtbench.questions.files import read_json_rows
from mtbench_backends.calls import Reply
from mtbench_backends.errors import UsageError
from mtbench_backends.jsonl import digest

AnswerTo = Callable[[str], str | None]  # A model's answer to the question of an id, if it has one.
_MODEL, _OPPONENT = 0, 1


class Names:
    """`known` has the answers that a game may show, by label. `baseline` is the user's word."""

    def __init__(
        self,
        index: QuestionIndex,
        known: dict[str, AnswerTo],
        baseline: str | None,
        tell: Callable[[str], None],
    ) -> None:
        self._index, self._known, self._baseline, self._tell = index, dict(known), baseline, tell
        self._unknown: set[str] = set()

    def filled_in(self, path: Path, verdicts: list[StoredVerdict]) -> list[StoredVerdict]:
        """For one file's games of one pair."""
        model, opponent = verdicts[0].models
        model = model or self._model(path, verdicts)
        opponent = opponent or self._opponent(path, verdicts, model)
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

    def _opponent(self, path: Path, verdicts: list[StoredVerdict], model: str) -> str:
        generator = verdicts[0].generator
        claimed = self._baseline or (generator if generator != model else "")
        shown = {
            label: _text_shown(verdicts, _OPPONENT, answer_to)
            for label, answer_to in self._known.items()
        }
        # One model's answers may be the start of another's, or be kept under two labels.
        found = max(shown, key=lambda label: (shown[label] or 0, label == claimed), default="")
        # The user's name, or the file's, is better than none.
        if shown.get(found) and not (claimed and found in self._unknown):
            if self._baseline and found != self._baseline:
                self._tell(f"{path} shows the answers of {found}, not of {self._baseline}")
            return found
        if claimed and shown.get(claimed) != 0:
            return claimed
        if claimed:
            self._tell(f"{path} shows other answers than those of {claimed}")
        return self._unknown_opponent(path, verdicts)

    def _unknown_opponent(self, path: Path, verdicts: list[StoredVerdict]) -> str:
        """Two forks must not share one, or their models would be ranked together."""
        answers = {v.question: Reply(v.answers[_OPPONENT]).answer for v in verdicts if v.answers}
        # Arena-Hard takes all the files in a folder for games against one baseline.
        label = "unknown-" + digest(answers or str(path.resolve().parent))[:6]
        if label not in self._unknown:
            self._unknown.add(label)
            self._tell(
                f"{path} does not say who the opponent is, so it is called {label}. To name it, "
                "import into a new --out with --baseline NAME"
            )
        if answers:
            self._known[label] = answers.get
        return label


def _text_shown(verdicts: list[StoredVerdict], side: int, answer_to: AnswerTo) -> int | None:
    """How much of these answers' text the games show on that side.

    0 if any game shows another answer, and None if there is nothing to compare.
    """
    total = 0
    for verdict in verdicts:
        if not (verdict.answers or verdict.prompt):
            continue
        if answer := squeeze(answer_to(verdict.question) or ""):
            fits = _stands_on(side, verdict, answer)
            if fits is False:
                return 0
            total += len(answer) if fits else 0
    return total or None


def _stands_on(side: int, verdict: StoredVerdict, squeezed: str) -> bool | None:
    """None if the game does not tell, as for an answer that only repeats the question."""
    if verdict.answers:
        return squeeze(Reply(verdict.answers[side]).answer) == squeezed
    # Forks reword the prompts, but the opponent's answer still comes earlier in the first one.
    first, second = (squeeze(order.prompt) for order in verdict.orders)
    place, swapped_place = first.find(squeezed), second.find(squeezed)
    if place < 0 or 0 <= swapped_place < place:
        return False
    return True if place < swapped_place or first == second else None
