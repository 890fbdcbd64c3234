"""`--best K`: judge a few questions at a time, and stop judging those that fall behind."""

import hashlib
import math
from collections import Counter
from itertools import pairwise

from mtbench.statistics.intervals import t_quantile

# The share of the questions that has been judged when each round ends.
ROUND_ENDS = (0.1, 0.2, 0.3, 0.4, 0.6, 0.8, 1.0)
FEW_ROUND_ENDS = (0.2, 0.45, 1.0)  # For a judge that takes hours over each.
FEWEST_QUESTIONS = 8
CONFIDENCE = 0.975
# In a large field that stays close, the last third goes as well, which bounds the bill.
KEPT_AT_MOST = 2 / 3


def rounds(questions: list[tuple[str, str]], *, few: bool = False) -> list[list[str]]:
    """Each round's ids, from pairs of id and category. Every round spans the categories."""
    shuffled = sorted(questions, key=lambda pair: hashlib.sha256(pair[0].encode()).digest())
    sizes, seen = Counter(category for _, category in questions), Counter[str]()
    places = {}
    for question, category in shuffled:
        places[question] = (seen[category] + 0.5) / sizes[category]
        seen[category] += 1
    order = sorted(places, key=lambda question: places[question])
    ends = {
        min(len(order), max(FEWEST_QUESTIONS, round(end * len(order))))
        for end in (FEW_ROUND_ENDS if few else ROUND_ENDS)
    }
    return [order[start:end] for start, end in pairwise(sorted({0, *ends}))]


def survivors(
    scores: dict[str, dict[str, float]], k: int, round_index: int, rounds_total: int
) -> set[str]:
    """Who goes on after round `round_index` (from 0), given each label's score by question."""
    if len(scores) <= k or round_index >= rounds_total - 1:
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
    edges = {label: [score - field[q] for q, score in s.items()] for label, s in known.items()}
    means = {label: sum(edge) / len(edge) for label, edge in edges.items()}
    # A few questions say little about one label's noise, so it is pooled over the field.
    freedom = (len(known) - 1) * (len(field) - 1)
    squares = sum((x - means[label]) ** 2 for label, edge in edges.items() for x in edge)
    margin = t_quantile(CONFIDENCE, freedom) * math.sqrt(2 * squares / freedom / len(field))
    order = sorted(means, key=lambda label: (-means[label], label))
    room = max(2 * k + 2, math.floor(KEPT_AT_MOST * len(order)))
    bar = means[order[k - 1]] - margin - 1e-9
    return {label for label in order[:room] if means[label] >= bar} | scores.keys() - means.keys()
