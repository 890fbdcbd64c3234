"""The answers that judgments show, by which two models with one name are told apart."""

import re
from collections import defaultdict
from pathlib import Path

from msgspec.structs import replace

from mtbench.formats.layout import without_whitespace
from mtbench.formats.tool import StoredVerdict
from mtbench.questions.answers import failed
from mtbench_backends.calls import Reply
from mtbench_backends.errors import UsageError

# One for each player, with None for a failed answer. There are none where they cannot be read.
ShownAnswers = tuple[str | None, ...]

# As in Arena-Hard's prompts, and in FastChat's for a first turn.
_MARKER = re.compile(r"\n(?:\[|<\|)The (?:Start|End) of Assistant(?: [AB])?'s Answer(?:\]|\|>)")


def answers_shown(verdict: StoredVerdict) -> ShownAnswers:
    if verdict.answers or not verdict.prompt:
        return tuple(map(_answer, verdict.answers))
    return in_prompt(verdict.prompt, len(verdict.models), verdict.orders[0].swapped)


def in_prompt(prompt: str, players: int, swapped: bool) -> ShownAnswers:
    parts = _MARKER.split(prompt)
    if len(parts) != 2 * players + 1:  # It has other markers, or an answer quotes one.
        return ()
    answers = tuple(_answer(part.strip()) for part in parts[1::2])
    return answers[::-1] if swapped else answers


def _answer(text: str) -> str | None:
    return None if failed(text) else Reply(text).answer


def differ(one: str | None, other: str | None) -> bool:
    return not (
        one is None
        or other is None
        or one == other
        or without_whitespace(one) == without_whitespace(other)
    )


def without_shortened_prompts(verdicts: list[StoredVerdict]) -> list[StoredVerdict]:
    """Among one file's whole prompts, a shortened one would pass for that of other answers."""
    games = [each for each in verdicts if each.mode == "five-way" and each.prompt]
    shortened = {id(game) for game in games if not _is_whole(game)}
    if 2 * len(shortened) >= len(games):  # Then the file has prompts of another form.
        return verdicts
    return [
        replace(each, orders=tuple(replace(order, prompt="") for order in each.orders))
        if id(each) in shortened and "ERROR" not in each.prompt  # That may mark a failed answer.
        else each
        for each in verdicts
    ]


def _is_whole(game: StoredVerdict) -> bool:
    """Its two orders hold the same texts, with two markers for each answer."""
    lengths = {len(order.prompt) for order in game.orders}
    return len(lengths) == 1 and len(_MARKER.findall(game.prompt)) >= 4


class JudgedAnswers:
    """What the judgments of one import show of each label."""

    def __init__(self) -> None:
        # By label and item, the first file that shows the answer, and that answer.
        self._seen: dict[str, dict[object, tuple[Path, str]]] = defaultdict(dict)
        self.sources: dict[str, Path] = {}  # By label, the first file that judges it.

    def add(self, path: Path, verdict: StoredVerdict) -> None:
        """Refuses a second model under one name, since the two would be scored as one."""
        for label in verdict.models:
            self.sources.setdefault(label, path)
        for label, answer in zip(verdict.models, answers_shown(verdict), strict=False):
            if answer is None:
                continue
            other, theirs = self._seen[label].setdefault(verdict.item[:3], (path, answer))
            if differ(answer, theirs):
                where = f"rows of {path}" if other == path else f"{other} and {path}"
                raise UsageError(
                    f"{where} judge different answers to question {verdict.question}, and "
                    f"both would be {label}; give each model its own name, or import each into "
                    "its own --out"
                )

    def first_answer(self, label: str, question: str) -> str | None:
        return self._seen[label].get((question, 1, 0), (None, None))[1]
