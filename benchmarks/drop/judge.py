"""A simulated judge whose verdicts on a candidate's games are given beforehand."""

import math
import re
from dataclasses import dataclass, field, replace
from random import Random

from benchmarks.logs.replays import FOR_SECOND, Leads
from benchmarks.simulator import Simulator, writing
from benchmarks.simulator.calls import Call, Json, Reply

_TAG = re.compile(r"([0-9a-f]{8}) \(quality ")
_VERDICT = re.compile(r"\[\[([AB<>=C]+)\]\]$")
_LABELS = {-lead: label for label, lead in FOR_SECOND.items()}  # By the first answer's lead.


@dataclass(kw_only=True)
class ReplayingJudge(Simulator):
    """Replies keep their simulated lengths, and control games their simulated verdicts."""

    first_leads: dict[tuple[str, ...], int] = field(default_factory=dict)  # By the answers' tags.

    def expect(self, baseline: str, candidate: str, prompts: list[str], games: list[Leads]) -> None:
        for prompt, (as_second, as_first) in zip(prompts, games, strict=True):
            theirs, its = _tag(baseline, prompt), _tag(candidate, prompt)
            self.first_leads |= {(theirs, its): -as_second, (its, theirs): as_first}

    def _write(self, call: Call, body: Json) -> Reply:
        reply = super()._write(call, body)
        tags = tuple(tag for _, text in call.messages for tag in _TAG.findall(text))
        if (lead := self.first_leads.get(tags)) is None:
            return reply
        if reply.logprobs:
            # One token has no ties, so a little noise decides them.
            odds = lead + Random("".join(tags)).uniform(-0.25, 0.25)
            likely, other = ("A", "B") if odds > 0 else ("B", "A")
            top = [
                {"token": likely, "logprob": -math.log1p(math.exp(-abs(odds)))},
                {"token": other, "logprob": -math.log1p(math.exp(abs(odds)))},
            ]
            return replace(reply, text=likely, logprobs=[{**top[0], "top_logprobs": top}])
        five_way = any("[[A>>B]]" in text for _, text in call.messages)
        verdict = _LABELS[lead] if five_way else "A" if lead > 0 else "B" if lead < 0 else "C"
        return replace(reply, text=_VERDICT.sub(f"[[{verdict}]]", reply.text))


def _tag(weights: str, prompt: str) -> str:
    return writing.answer(weights, 5, [("user", prompt)], None).split()[0]
