"""Which answers imported judgments belong to, whichever of the two files comes first.

Judgments that come without answers get a stand-in plan. Answers that arrive later take them over,
unless the judge's prompts show that other answers were judged.
"""

from msgspec.structs import replace

from mtbench.folder.records import add_grading
from mtbench.folder.rows import Plan, Verdict
from mtbench.folder.select import history
from mtbench.folder.store import RunFolder
from mtbench.questions.types import Benchmark
from mtbench_backends.calls import Reply, Request, Usage
from mtbench_backends.journal import Call, key_of

# How identities start. No live model's starts so, so nothing imported can pass for its reply.
FILE = "file:"
STAND_IN = "judgments-only:"
IMPORTED_JUDGE = "imported:"

_UNKNOWN_COST = Usage(dollars=None)


def remember(folder: RunFolder, identity: str, request: Request, text: str) -> Call:
    """Put a reply from a file in the journal, once."""
    key = key_of(identity, {"text": text}, request)
    reply = Reply(text, usage=_UNKNOWN_COST)
    return folder.journal.find(key) or folder.journal.write(key, identity, request, reply)


def squeeze(text: str) -> str:
    return "".join(text.split())


def latest_plan(folder: RunFolder, label: str, benchmark: Benchmark) -> Plan | None:
    return next(iter(history(folder, label, benchmark.questions[0].held_out, benchmark.name)), None)


def shows_other_answer(
    folder: RunFolder, plan: Plan, item: tuple[str, int, int], prompt: str
) -> bool:
    answer = folder.answers[plan.id].get(item)
    if not prompt or answer is None or answer.call is None:
        return False
    return squeeze(folder.journal.read(answer.call)[1].answer) not in squeeze(prompt)


def judged_texts(folder: RunFolder, verdict: Verdict) -> tuple[str, str]:
    """The prompt and the reply of a verdict's first call."""
    if not verdict.calls or not verdict.calls[0]:
        return "", ""
    request, reply = folder.journal.read(verdict.calls[0][0])
    return request.messages[-1]["content"], reply.text


def adopt_judgments(folder: RunFolder, stand_in: Plan, plan: Plan) -> None:
    """Give `plan` the judgments that were imported before its answers."""
    if not stand_in.identity.startswith(STAND_IN) or stand_in.protocol != plan.protocol:
        return
    gradings = list(folder.gradings[stand_in.id])
    if any(
        shows_other_answer(folder, plan, verdict.item[:3], judged_texts(folder, verdict)[0])
        for grading in gradings
        for verdict in folder.verdicts_of(grading).values()
    ):
        return
    plans = {known.id: known for label in folder.plans for known in folder.plans[label]}
    plans[stand_in.id] = plan
    for old in gradings:
        new = add_grading(
            folder,
            folder.benchmark(old.inputs),
            plans[old.plan],
            old.judge,
            old.protocol["judge"],
            opponent=plans.get(old.opponent),
            samples=int(old.protocol["judge_samples"]),
        )
        for verdict in list(folder.verdicts_of(old).values()):
            folder.add(replace(verdict, grading=new.id))
