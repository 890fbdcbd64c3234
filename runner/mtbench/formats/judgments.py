"""Rows of FastChat's single and pairwise judgment files, and the verdicts that they hold."""

import math
import re
from pathlib import Path
from string import Formatter
from typing import Annotated, Any

from msgspec import Meta, Struct, convert
from msgspec.structs import replace

from mtbench.folder.rows import VerdictState, Winner, winner_of
from mtbench.formats.pairing import squeeze
from mtbench.grading.templates import prompt_name
from mtbench.grading.verdicts import read_rating, read_winner
from mtbench.questions.files import as_id
from mtbench.questions.types import Benchmark, Question
from mtbench_backends.calls import Reply

ERROR = "$ERROR$"
# FastChat's marks for a failed answer, where a prompt has the answer.
_FAILED_ANSWER = re.compile(r"\n\$ERROR\$\n|\nERROR\n(?:\[The End|\n### |\n<\|)")
Index = Annotated[int, Meta(ge=0, lt=10_000)]


class Game(Struct, frozen=True):
    """One call to the judge. Single grading has one, and pairwise has one for each order."""

    prompt: str
    reply: str
    verdict: float | str | None  # A score, the winner's name or "" for a tie. None is a failure.


class Judgment(Struct, frozen=True):
    judge: str
    models: tuple[str, ...]
    item: tuple[str, int, int, int]  # As in Verdict.
    games: tuple[Game, ...]

    def from_other_side(self) -> "Judgment":
        return replace(self, models=self.models[::-1], games=self.games[::-1])


class Outcome(Struct, frozen=True):
    """The fields of a Verdict that a judgment decides."""

    state: VerdictState
    error: str = ""
    score: float | None = None
    winner: Winner | None = None
    orders: list[Winner] = []


class _Row(Struct, kw_only=True):
    question_id: Any
    judge: list[str] | str = ""
    turn: Annotated[int, Meta(gt=0)] = 1
    # Only our own export has these.
    sample: Index = 0
    judge_sample: Index = 0


class _Single(_Row, kw_only=True):
    model: str
    score: float | None
    user_prompt: str | None = None
    judgment: str | None = None


class _Pair(_Row, kw_only=True):
    model_1: str
    model_2: str
    # FastChat's "pairwise by single scores" has no winners, and is refused for it.
    g1_winner: str
    g2_winner: str
    g1_user_prompt: str | None = None
    g2_user_prompt: str | None = None
    g1_judgment: str | None = None
    g2_judgment: str | None = None


def read_judgment(row: dict[str, Any], path: Path, reparse: bool) -> Judgment:
    if not {"model_1", "score"} & row.keys():
        raise ValueError("this row is neither an answer nor a single or pairwise judgment")
    parsed = convert(row, _Pair if "model_1" in row else _Single, strict=False)
    assert isinstance(parsed, _Single | _Pair)
    models: tuple[str, ...]
    games: tuple[Game, ...]
    if isinstance(parsed, _Single):
        score = parsed.score
        stored = score if score is not None and 0 <= score < math.inf else None
        models = (parsed.model,)
        games = (Game(parsed.user_prompt or "", parsed.judgment or "", stored),)
    else:
        models = parsed.model_1, parsed.model_2
        winners = {"model_1": models[0], "model_2": models[1], "tie": "", "error": None}
        if not {parsed.g1_winner, parsed.g2_winner} <= winners.keys():
            raise ValueError(f"g1_winner and g2_winner must be among {', '.join(winners)}")
        games = (
            Game(parsed.g1_user_prompt or "", parsed.g1_judgment or "", winners[parsed.g1_winner]),
            Game(parsed.g2_user_prompt or "", parsed.g2_judgment or "", winners[parsed.g2_winner]),
        )
    if not all(models) or len(set(models)) < len(models):
        raise ValueError("each model must have a name of its own")
    if reparse:
        games = tuple(map(_reparsed, games, (models, models[::-1])))
    judge = parsed.judge if isinstance(parsed.judge, str) else next(iter(parsed.judge), "")
    return Judgment(
        judge=judge or re.sub(r"_(single|pair)$", "", path.stem),
        models=models,
        item=(as_id(parsed.question_id), parsed.turn, parsed.sample, parsed.judge_sample),
        games=games,
    )


def outcome_of(judgment: Judgment) -> Outcome:
    games = judgment.games
    if any(_FAILED_ANSWER.search(game.prompt) for game in games):
        return Outcome("refused", "the judge was shown an error in place of an answer")
    if any(game.reply.strip() == ERROR for game in games):
        return Outcome("refused", "the imported call to the judge had failed")
    if any(game.verdict is None for game in games):
        return Outcome("unparsed", "the imported judgment has no verdict")
    if isinstance(score := games[0].verdict, float):
        return Outcome("scored", score=score)
    sides: dict[object, Winner] = {judgment.models[0]: "model", judgment.models[1]: "opponent"}
    orders = [sides.get(game.verdict, "tie") for game in games]
    return Outcome("scored", winner=winner_of(orders), orders=orders)


def shows_question(judgment: Judgment, question: Question) -> bool:
    prompt = judgment.games[0].prompt
    return not prompt or squeeze(question.turns[judgment.item[1] - 1]) in squeeze(prompt)


def follows_protocol(judgment: Judgment, benchmark: Benchmark, question: Question) -> bool:
    """Whether the stored prompt, if any, has the benchmark's wording and reference."""
    turn, prompt = judgment.item[1], squeeze(judgment.games[0].prompt)
    template = benchmark.prompts[prompt_name(question, turn, len(judgment.models) > 1)].template
    parts = [words for words, *_ in Formatter().parse(template)]
    parts += [question.turns[turn - 1], *question.references[turn - 1 : turn]]
    return not prompt or all(squeeze(part) in prompt for part in parts)


def _reparsed(game: Game, shown: tuple[str, ...]) -> Game:
    text = Reply(game.reply).answer
    if len(shown) == 1:
        rating = read_rating(text)
        # Read as out of 10, a 10 out of 100 would be full marks.
        out_of_100 = "scale of 1 to 100" in game.prompt
        return replace(game, verdict=None if rating is None or out_of_100 else rating.value)
    side = read_winner(text)
    names = {1.0: shown[0], 0.0: shown[1], 0.5: ""}
    return replace(game, verdict=None if side is None else names[side.value])
