"""`compare` on made-up pairs of models.

A trial deals two real models' scores on each question to A and B by the toss of a coin. So the
two differ as real weights do, and neither is better.
"""

from random import Random

from benchmarks.statistics.judgments import Scores, result_of
from mtbench.statistics.compare import Comparison, compare

FIELDS = 5


def chance_failures(questions: list[str], random: Random):
    """Makes either side's answers: empty, truncated and wrong by chance, to busy every test."""
    hardness = {question: random.betavariate(1, 4) for question in questions}

    def side():
        luck = {question: 2 * random.random() * hardness[question] for question in questions}

        def answer(question, turn):
            fields = {f"field:{n}": random.random() > luck[question] / 2 for n in range(FIELDS)}
            return {
                "empty": random.random() < luck[question] / 6,
                "truncated": random.random() < luck[question] / 2,
                "checks": {"valid_json": random.random() > luck[question] / 4, **fields},
            }

        return answer

    return side


def trial(real: dict[str, Scores], random: Random, *, drop=0.0, noisy=False) -> Comparison:
    _, *models = real.values()  # The worst is broken, and no checkpoint's neighbour.
    one, other = random.sample(models, 2)
    dealt = {question: random.sample([one[question], other[question]], 2) for question in one}
    failures = chance_failures(list(one), random)

    def side(label, index, drop):
        scores = {q: tuple(score - drop for score in pair[index]) for q, pair in dealt.items()}
        return result_of(label, scores, failures()) if noisy else result_of(label, scores)

    return compare(side("a", 0, 0.0), side("b", 1, drop))


def alarms(real: dict[str, Scores], trials: int, seed: int = 0, **kind) -> float:
    random = Random(seed)
    return sum(not trial(real, random, **kind).passed for _ in range(trials)) / trials


def power(real: dict[str, Scores], trials: int) -> tuple[float, float]:
    """The mean drop that the gate says it would catch, and how often it does catch that drop."""
    said = [trial(real, Random(seed)).tests[0].detectable for seed in range(trials)]
    caught = [not trial(real, Random(seed), drop=drop).passed for seed, drop in enumerate(said)]
    return sum(said) / trials, sum(caught) / trials
