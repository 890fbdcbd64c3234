"""A model's concurrency holds, however many calls one item makes."""

import asyncio

import mtbench
from mtbench_backends.calls import Reply, Token
from mtbench_backends.model.function import Function


class Counted:
    def __init__(self, label, reply):
        self.function = Function(self.call, label, "1")
        self.reply, self.now, self.most = reply, 0, 0

    async def call(self, request):
        self.now += 1
        self.most = max(self.most, self.now)
        await asyncio.sleep(0.01)
        self.now -= 1
        return self.reply


def test_a_function_that_judges_games_keeps_to_its_limit(lab):
    judge = Counted("judge", "[[A]]")
    options = lab.options | {"judge": judge.function, "judge_concurrency": 3}
    assert mtbench.run(lab.model(), baseline=lab.model("b"), **options).complete
    assert judge.most == 3


def test_each_part_of_a_cascade_keeps_to_its_own_limit(lab):
    small, large = Counted("small", Reply("So.", tokens=[Token(-9.0)])), Counted("large", "Yes.")
    tables = {
        "cope": {"small": small.function, "large": large.function},
        "small": {"concurrency": 2},
        "large": {"concurrency": 5},
    }
    assert mtbench.run("cope", model=tables, **lab.options).complete
    assert small.most == 2
    tables["small"], tables["large"] = {}, {"concurrency": 1}
    large.most = 0
    assert mtbench.run("cope", model=tables, **lab.options | {"out": lab.home / "other"}).complete
    assert large.most == 1


def test_a_cascade_of_two_models_on_one_server_shares_its_limit(lab):
    tables = {"cope": {"small": lab.model(), "large": lab.model("b")}}
    tables |= {name: {"concurrency": 1} for name in "ab"}
    assert mtbench.run("cope", model=tables, **lab.options).complete
