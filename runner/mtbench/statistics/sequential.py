"""The gate: two models play each other in rounds, until the result is clear either way."""

from msgspec import Struct

from mtbench.statistics.gate import Comparison
from mtbench.statistics.types import Estimate, Spending


class Decision(Comparison, Struct, frozen=True, kw_only=True):
    """A is the baseline and B the candidate. `falls` are the candidate's worst games.

    The tests are "win_rate", then "controlled_win_rate", and then those that need no judge.
    """

    status: int  # 0 or 1.
    mode: str
    win_rate: Estimate  # The candidate's mean share of a game: a half between equals.
    controlled_win_rate: Estimate | None  # Had both answers had the same length and Markdown.
    length_change: float | None  # 0.2 means that the candidate writes a fifth more.
    # It failed only because it is terser, or failed although its length made up for the drop.
    length_explains: bool
    questions_judged: int
    questions: int
    detectable: float  # The drop in win rate that the rule catches four nights in five.

    # Of the command.
    problems: list[str] = []
    notices: list[str] = []
    spending: dict[str, Spending] = {}
