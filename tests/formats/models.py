"""Models and judges that are functions, whose replies are fixed by a seed."""

import math
from random import Random

import mtbench
from mtbench_backends.calls import Reply, Token
from mtbench_backends.errors import Refused


def model(label, reply, revision="1"):
    """`reply` is given the last message and the sample. If it returns None, the call fails."""

    async def call(request):
        if (text := reply(request.messages[-1]["content"], request.sample)) is None:
            raise Refused("no")
        return text

    return mtbench.Function(call, label, revision)


def judge(mode, label="judge", failing=0.0):
    def reply(prompt, sample):
        luck = Random(f"{label}{prompt}{sample}")
        if luck.random() < failing and " on " in prompt:  # A trial call before the run passes.
            return None
        if mode in ("one-token", "preference"):
            first, second = "AB" if mode == "one-token" else "mM"
            chance = luck.uniform(0.01, 0.99)
            top = {first: math.log(chance), second: math.log(1 - chance)}
            return Reply(first, tokens=[Token(top[first], top)])
        verdicts = {"single": range(1, 11), "pairwise": "ABC", "five-way": ["A>>B", "A=B", "B>A"]}
        return f"So: [[{luck.choice(verdicts[mode])}]]"

    return model(label, reply)
