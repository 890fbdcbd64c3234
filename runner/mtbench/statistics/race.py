"""`--best K`: judge a few questions at a time, and stop judging those that fall behind."""

import hashlib
import math
from collections import Counter
from itertools import pairwise

from mtbench.folder.results import Result
from mtbench.statistics.intervals import Mean, t_quantile
from mtbench.statistics.measures import countable, on_questions, verdict_values
from mtbench.statistics.pairwise import win_rates

# The share of the questions that has been judged when each round ends.
ROUND_ENDS = (0.1, 0.2, 0.3, 0.4, 0.6, 0.8, 1.0)
FEW_ROUND_ENDS = (0.2, 0.45, 1.0)  # For a judge that takes hours over each.
FEWEST_QUESTIONS = 8
CONFIDENCE = 0.975
# In a large field that stays close, the last third goes as well, which bounds the bill.
KEPT_AT_MOST = 2 / 3
KEPT_WITH_FEW_ROUNDS = 1 / 2


def split_into_rounds(
    questions: list[tuple[str, str]], ends: tuple[float, ...] = ROUND_ENDS, seed: str = ""
) -> list[list[str]]:
    """Each round's ids, from pairs of id and category. Every round spans the categories."""
    shuffled = sorted(
        questions, key=lambda pair: hashlib.sha256((seed + pair[0]).encode()).digest()
    )
    sizes, seen = Counter(category for _, category in questions), Counter[str]()
    places = {}
    for question, category in shuffled:
        places[question] = (seen[category] + 0.5) / sizes[category]
        seen[category] += 1
    order = sorted(places, key=lambda question: places[question])
    cuts = {min(len(order), max(FEWEST_QUESTIONS, round(end * len(order)))) for end in ends}
    return [order[start:end] for start, end in pairwise(sorted({0, *cuts}))]


def plans_to_continue(
    results: list[Result], rounds: list[list[str]], done: int, k: int
) -> set[str]:
    """The ids of the plans that need another round. Each result has one grading.

    Only the first `done` rounds count, so that a resumed race drops the same models.
    """
    judged = {question for ids in rounds[:done] for question in ids}
    so_far = [countable(on_questions(result, judged)) for result in results]
    means = _headlines(so_far)
    # For each question, a value such that their plain mean is the headline, with its noise.
    scores = {
        player: {q: mean.value + mean.questions * pull for q, pull in mean.influence.items()}
        for player, mean in means.items()
    }
    behind = scores.keys() - survivors(scores, k, done - 1, len(rounds))
    return {result.plan.id for result in results if result.plan.player not in behind}


def _headlines(results: list[Result]) -> dict[str, Mean]:
    """By player, what the report will rank them by."""
    if meetings := [(result, pair) for result in results for pair in result.pairs]:
        rates = win_rates(meetings, meetings[0][1].opponent_player)
        players = [result.plan.player for result, _ in meetings]
        return {player: mean for player in players if (mean := rates.of_headline(player))}
    found = {r.plan.player: verdict_values(r.single) for r in results if r.single}
    return {player: each.mean() for player, each in found.items() if each.values}


def survivors(
    scores: dict[str, dict[str, float]], k: int, round_index: int, round_count: int
) -> set[str]:
    """Who goes on after round `round_index` (from 0), given each label's score by question."""
    if len(scores) <= k or round_index >= round_count - 1:
        return set(scores)
    asked = {question for found in scores.values() for question in found}
    # Failed calls are no sign of a worse model, so a label with too few scores stays.
    known = {label: s for label, s in scores.items() if len(s) >= max(2, 0.75 * len(asked))}
    if len(known) <= k:
        return set(scores)
    # Each score is taken against the field's mean on that question, which pairs the comparison.
    field = {
        question: sum(found) / len(found)
        for question in asked
        if (found := [s[question] for s in known.values() if question in s])
    }
    leads = {label: [score - field[q] for q, score in s.items()] for label, s in known.items()}
    means = {label: sum(lead) / len(lead) for label, lead in leads.items()}
    # A few questions say little about one label's noise, so it is pooled over the field.
    freedom = (len(known) - 1) * (len(field) - 1)
    squares = sum((x - means[label]) ** 2 for label, lead in leads.items() for x in lead)
    margin = t_quantile(CONFIDENCE, freedom) * math.sqrt(2 * squares / freedom / len(field))
    order = sorted(means, key=lambda label: (-means[label], label))
    kept = KEPT_AT_MOST if round_count > len(FEW_ROUND_ENDS) else KEPT_WITH_FEW_ROUNDS
    most_kept = max(2 * k + 2, math.floor(kept * len(order)))
    lowest_kept = means[order[k - 1]] - margin - 1e-9
    close = {label for label in order[:most_kept] if means[label] >= lowest_kept}
    return close | (scores.keys() - means.keys())
