"""Which answers imported verdicts belong to, whichever of the two files comes first.

Verdicts that come without answers get a stand-in plan. Answers that arrive later take them over,
unless the judge's prompts show that other answers were judged.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import cache
from math import isclose

from msgspec.structs import replace

from mtbench.folder.records import add_grading
from mtbench.folder.rows import FILE, JUDGMENTS_ONLY, Plan, Verdict
from mtbench.folder.select import history
from mtbench.folder.store import RunFolder
from mtbench.formats.judged_answers import answers_shown, differ, in_prompt
from mtbench.formats.layout import contains, without_whitespace
from mtbench.formats.tool import StoredVerdict
from mtbench.grading.modes import MODES
from mtbench.questions.types import Benchmark
from mtbench_backends.calls import Reply, Request, Usage
from mtbench_backends.store.journal import Call, key_of

IMPORTED_JUDGE = "imported:"  # No live judge's identity starts so.

UNKNOWN_COST = Usage(dollars=None)


def add_to_journal(folder: RunFolder, identity: str, request: Request, text: str) -> Call:
    """Put a reply from a file in the journal, once."""
    key = key_of(identity, {"text": text}, request)
    reply = Reply(text, usage=UNKNOWN_COST)
    return folder.journal.find(key) or folder.journal.write(key, identity, request, reply)


def latest_plan(folder: RunFolder, label: str, benchmark: Benchmark) -> Plan | None:
    return next(iter(history(folder, label, benchmark.questions[0].held_out, benchmark.name)), None)


def shows(verdict: StoredVerdict, label: str, answer: str | None) -> bool:
    """Whether all that a file keeps of a verdict fits this answer, if there is one."""
    if answer is None:
        return True
    if verdict.answers:
        judged = Reply(verdict.answers[verdict.models.index(label)]).answer
        return judged == answer or without_whitespace(judged) == without_whitespace(answer)
    return not verdict.prompt or contains(verdict.prompt, answer)


def are_about(folder: RunFolder, plan: Plan, verdicts: list[StoredVerdict]) -> bool:
    if plan.identity.startswith(JUDGMENTS_ONLY):
        return _agree_with_stored(folder, plan, verdicts)
    # A name alone ties verdicts to a file of answers, but not to a model that we ran.
    by_name = any(each.orders and not (each.prompt or each.answers) for each in verdicts)
    if by_name and not plan.identity.startswith(FILE):
        return False
    return all(shows(each, plan.label, _answer(folder, plan, each.item)) for each in verdicts)


def _agree_with_stored(folder: RunFolder, stand_in: Plan, verdicts: list[StoredVerdict]) -> bool:
    """There are no answers to look at, but a judge's prompt changes when they do."""
    stored = _stored_answers(folder, stand_in)
    for new in verdicts:
        answer = dict(zip(new.models, answers_shown(new), strict=False)).get(stand_in.label)
        if answer is not None and differ(answer, stored(*new.item[:3])):
            return False
    known = defaultdict(list)
    for grading in folder.gradings[stand_in.id]:
        models = tuple(filter(None, (grading.label, grading.opponent_label)))
        for item, verdict in folder.verdicts_of(grading).items():
            known[grading.judge, models, item].append(verdict)
    return all(
        prompt == new.prompt and (prompt or not new.orders or reply == new.orders[0].reply)
        for new in verdicts
        for old in known[new.judge, new.models, new.item]
        for prompt, reply in [_first_call(folder, old)]
    )


def other_opponent(folder: RunFolder, plan: Plan, games: list[StoredVerdict]) -> str | None:
    """The label of another opponent, if these very games were imported as played against it."""
    combine = MODES[games[0].mode].combine
    for grading in folder.gradings[plan.id]:
        same_judge = (grading.plan, grading.judge) == (plan.id, games[0].judge)
        if not same_judge or grading.opponent_label in ("", games[0].models[1]):
            continue
        stored = folder.verdicts_of(grading)
        alike = [
            _first_call(folder, old) == (game.prompt, game.orders[0].reply)
            and isclose(old.value, combine(scores).value)
            for game in games
            if (old := stored.get(game.item)) and old.value is not None
            if (scores := [order.score for order in game.orders if order.score])
        ]
        if alike and all(alike):
            return grading.opponent_label
    return None


def adopt_verdicts(folder: RunFolder, before: Plan, plan: Plan) -> None:
    """Give `plan` the imported verdicts of its label's plan before, if they judged its answers."""
    if not before.identity.startswith((JUDGMENTS_ONLY, FILE)) or before.protocol != plan.protocol:
        return
    gradings = [
        grading
        for grading in folder.gradings[before.id]
        if grading.protocol["judge"].startswith(IMPORTED_JUDGE)
    ]
    # A file may have grown since, as when its first rows came with AlpacaEval's annotations.
    now = folder.answers[plan.id]
    if any(r.call and r.text != now[item].text for item, r in folder.answers[before.id].items()):
        return
    for grading in gradings:
        for item, verdict in folder.verdicts_of(grading).items():
            prompt, _ = _first_call(folder, verdict)
            if prompt and not contains(prompt, _answer(folder, plan, item) or ""):
                return
    plans = {(known.id, label): known for label in folder.plans for known in folder.plans[label]}
    plans[before.id, plan.label] = plan
    for old in gradings:
        new = add_grading(
            folder,
            folder.benchmark(old.inputs),
            plans[old.plan, old.label],
            old.judge,
            old.protocol["judge"],
            mode=MODES[old.protocol["mode"]],
            opponent=plans.get((old.opponent, old.opponent_label)),
            is_baseline=bool(old.baseline),
            samples=int(old.protocol["judge_samples"]),
        )
        for verdict in list(folder.verdicts_of(old).values()):
            folder.add(replace(verdict, grading=new.id))


def first_answers(folder: RunFolder, plan: Plan) -> Callable[[str], str | None]:
    stored = _stored_answers(folder, plan)
    return lambda question: stored(question, 1, 0)


def _stored_answers(folder: RunFolder, plan: Plan) -> Callable[[str, int, int], str | None]:
    """By question, turn and sample. A stand-in's are those in the prompts of its verdicts."""
    if not plan.identity.startswith(JUDGMENTS_ONLY):
        return lambda question, turn, sample: _answer(folder, plan, (question, turn, sample, 0))
    judged = defaultdict(list)
    for grading in folder.gradings[plan.id]:
        for item, verdict in folder.verdicts_of(grading).items():
            judged[item[:3]].append((grading, verdict))

    @cache
    def stored(question: str, turn: int, sample: int) -> str | None:
        for grading, verdict in judged[question, turn, sample]:
            prompt, _ = _first_call(folder, verdict)
            shown = in_prompt(prompt, 2 if grading.opponent else 1, verdict.first_swapped)
            if shown and (answer := shown[grading.plan != plan.id]) is not None:
                return answer
        return None

    return stored


def _answer(folder: RunFolder, plan: Plan, item: tuple[str, int, int, int]) -> str | None:
    row = folder.answer_in(plan.id, *item[:3])
    return folder.journal.read(row.call)[1].answer if row and row.call else None


def _first_call(folder: RunFolder, verdict: Verdict) -> tuple[str, str]:
    """Its prompt and its reply."""
    if not verdict.calls or not verdict.calls[0]:
        return "", ""
    request, reply = folder.journal.read(verdict.calls[0][0])
    return request.messages[-1]["content"], reply.text
