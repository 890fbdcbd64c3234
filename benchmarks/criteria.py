"""How often the gate fails on simulated criteria, with the product's rounds and decision.

python -m benchmarks.criteria [RUNS]
"""

import sys
from random import Random
from statistics import NormalDist, fmean

from msgspec.structs import replace

from benchmarks.statistics.gating import decided
from benchmarks.statistics.judgments import result_of
from benchmarks.tables import table
from mtbench.folder.results import Result
from mtbench.questions.types import Criterion
from mtbench.statistics.decision import Decision
from mtbench.statistics.gate_criteria import with_paired_grading
from mtbench.statistics.gate_rounds import gate_rounds
from mtbench.statistics.sequential import catchable_drop

# Its questions in each category, the criteria of each, the pass rate, and the benchmark.
SETS = {
    "MultiChallenge's 273, at 40%": ((113, 69, 50, 41), 1, 0.4, "multichallenge"),
    "100 with 4 shared criteria, at 80%": ((25,) * 4, 4, 0.8, "mt-bench"),
    "200 with one, at 95%": ((100, 100), 1, 0.95, "mt-bench"),
}
# The share of a verdict's variance that is the question's, and so is alike for both models.
ALIKE = 0.6


def run(name: str, drop: float, seed: int) -> Decision:
    sizes, count, rate, benchmark = SETS[name]
    luck = Random(seed)
    category = {f"{c}-{n}": str(c) for c, size in enumerate(sizes) for n in range(size)}
    listed = [Criterion(str(n)) for n in range(count)]
    hard = {id: [luck.gauss(0, ALIKE**0.5) for _ in listed] for id in category}

    def result(label: str, rate: float) -> Result:
        bar, spread = NormalDist().inv_cdf(rate), (1 - ALIKE) ** 0.5
        whole = result_of(
            label, dict.fromkeys(category, (0,)), lambda id, turn: {"text": f"{label} {id}"}
        )
        verdicts = []
        for row in whole.single.verdicts:
            shared = luck.gauss(0, spread / 2**0.5)  # An answer's criteria go together.
            own = [h + shared + luck.gauss(0, spread / 2**0.5) for h in hard[row.question]]
            met = [(float(each < bar), 1.0) for each in own]
            row = replace(row, category=category[row.question], readings=met, weight=count)
            verdicts.append(replace(row, score=fmean(value for value, _ in met)))
        grading = whole.single.grading
        protocol = grading.protocol | {"mode": "pass-fail", "benchmark": benchmark}
        graded = replace(
            whole.single,
            grading=replace(grading, protocol=protocol),
            verdicts=verdicts,
            criteria={(id, 1): listed for id in category},
        )
        return replace(whole, single=graded)

    baseline, candidate = result("baseline", rate), result("candidate", rate - drop)
    shared = {each.name: frozenset(category) for each in listed if count > 1}
    rounds = gate_rounds(list(category.items()), str(seed), few=False, criteria=shared)
    return decided((baseline, with_paired_grading(baseline, candidate)), rounds)


def row(name: str, runs: int) -> list[str]:
    def fails(drop: float) -> str:
        return f"{fmean(not run(name, drop, seed).passed for seed in range(runs)):.1%}"

    equal = [run(name, 0.0, seed) for seed in range(runs)]
    stated = fmean(each.detectable for each in equal)
    ahead = catchable_drop(sum(SETS[name][0]), "pass-fail")
    return [
        name,
        f"{fmean(not each.passed for each in equal):.1%}",
        f"{fmean(each.questions_judged / each.questions for each in equal):.0%}",
        *(f"{100 * drop:.1f} points: {fails(drop)}" for drop in (stated, ahead)),
    ]


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 500
    header = ["Questions", "Equals fail", "Questions that equals take"]
    header += ["The stated drop fails", "The drop of `--dry-run` fails"]
    table(f"The gate on criteria, {count:,} runs each", header, (row(n, count) for n in SETS))
