"""Results made by hand, with only what a test states."""

from random import Random

from msgspec.structs import replace

from mtbench.folder.results import Graded, Result
from mtbench.folder.rows import Answer, Grading, Plan, Verdict, winner_by
from mtbench_backends.calls import Usage

PROTOCOL = {"questions": "q", "max_tokens": "1024", "samples": "1"}
USAGE = Usage(1, 100, 200, 0.01, 2.0)


def noisy(level, seed, questions=80, noise=1.5):
    """Two scores a question. Questions are as hard for one model as for another."""
    hardness, luck = Random(0), Random(seed)
    centres = [level + hardness.gauss(0, 1.5) for _ in range(questions)]
    return [min(10, max(1, round(luck.gauss(c, noise)))) for c in centres for _ in range(2)]


def _item(index):
    return {"question": str(index // 2), "category": "ab"[index // 2 % 2], "turn": index % 2 + 1}


def answers(label, count=160, row=lambda index: {}, **plan):
    """`row` gives the fields of each answer that differ from an ordinary one's."""
    plan = {"id": label, "identity": label, "protocol": PROTOCOL, "expected": count} | plan
    rows = [
        Answer(v=1, plan=label, **_item(n) | {"state": "answered", "usage": USAGE} | row(n))
        for n in range(count)
    ]
    return Result(
        label,
        Plan(v=1, label=label, at=0, inputs="", questions="ours", version="", **plan),
        rows,
        None,
        [],
        [],
    )


def _grading(result, judge, opponent=None, mode=None):
    mode = mode or ("pairwise" if opponent else "single")
    return Grading(
        v=1,
        id=f"{result.plan.id}/{opponent and opponent.plan.id}/{judge}",
        at=0,
        plan=result.plan.id,
        label=result.label,
        opponent=opponent.plan.id if opponent else "",
        opponent_label=opponent.label if opponent else "",
        judge=judge,
        protocol=result.plan.protocol | {"judge": judge, "mode": mode, "judge_samples": "1"},
        inputs="",
        names={"questions": "ours"},
        expected=result.plan.expected,
        version="",
    )


def scored(
    label, scores, *, judge="judge", mode=None, dropped=False, served_as=lambda index: "v1", **more
):
    """Each score is a number, a failure's state, or None for an item with no verdict."""
    result = answers(label, len(scores), **more)
    verdicts = [
        Verdict(
            v=1,
            grading="",
            **_item(n),
            **({"state": s} if isinstance(s, str) else {"state": "scored", "score": s}),
            usage=USAGE,
            served_as=[served_as(n)],
        )
        for n, s in enumerate(scores)
        if s is not None
    ]
    return replace(
        result, single=Graded(_grading(result, judge, mode=mode), verdicts, dropped=dropped)
    )


_ORDERS = {"w": ["model"] * 2, "l": ["opponent"] * 2, "t": ["tie"] * 2, "f": ["model", "opponent"]}


def _game(outcome):
    if outcome in _ORDERS:
        orders = _ORDERS[outcome]
        return {
            "state": "scored",
            "winner": orders[0] if len(set(orders)) == 1 else "tie",
            "orders": orders,
        }
    if isinstance(outcome, str):
        return {"state": outcome}
    share, weight = outcome if isinstance(outcome, tuple) else (outcome, 1.0)
    return {"state": "scored", "winner": winner_by(share), "share": share, "weight": weight}


def played(players, games, judge="judge", *, baseline="", mode=None, served_as=lambda a, n: "v1"):
    """`games` maps two labels to an outcome for each item.

    That is w, l, t, f (the orders disagree), - (none), a failure's state, a share, or a share
    with its weight.
    """
    results = {result.label: result for result in players}
    for (a, b), outcomes in games.items():
        verdicts = [
            Verdict(
                v=1, grading="", **_item(n), **_game(each), usage=USAGE, served_as=[served_as(a, n)]
            )
            for n, each in enumerate(outcomes)
            if each != "-"
        ]
        grading = _grading(results[a], judge, results[b], mode)
        pair = Graded(replace(grading, baseline=baseline if baseline in (a, b) else ""), verdicts)
        for label, side, rival in ((a, pair, b), (b, pair.from_other_side(), a)):
            theirs = {row.item: row for row in results[rival].answers}
            side = replace(side, opponent=results[rival].plan, opponent_answers=theirs)
            results[label] = replace(results[label], pairs=[*results[label].pairs, side])
    return list(results.values())
