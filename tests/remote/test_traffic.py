import asyncio
import math

import pytest

from benchmarks.simulator import Hosted
from mtbench_backends.calls import Reply
from mtbench_backends.errors import Doubt
from mtbench_backends.pacing.line import Line
from mtbench_backends.settings import ModelSettings
from tests.remote.asking import ask, hang_up, run


def asked(sim):
    return [seen.body["messages"][0]["content"] for seen in sim.requests]


async def test_models_at_one_address_share_a_room_and_a_judge_has_its_own(serve, network):
    sim, judge = await serve()
    first, second = (network.server(name, sim.url, ModelSettings()) for name in "ab")
    assert first.room is second.room is not judge.room


async def test_probes_have_the_endpoint_to_themselves(serve, network):
    sim, model = await serve(name="candidate", pace=Hosted(1, math.inf))
    neighbour = network.server("neighbour", sim.url, ModelSettings())

    async def probe(name):
        await asyncio.sleep(0.25)
        async with model.alone() as probe:
            await probe(ask(name))

    calls = run(neighbour, [ask("early"), ask("late")], every=0.5)
    await asyncio.gather(calls, probe("first"), probe("second"))
    assert asked(sim) == ["early", "first", "second", "late"]
    times = [seen.time - sim.requests[0].time for seen in sim.requests]
    assert times == pytest.approx([0, 1, 2, 3], abs=0.05)
    assert model.overhead.calls == 2


async def test_giving_up_on_being_alone_lets_calls_through_again(serve):
    _, model = await serve(pace=Hosted(10, math.inf))
    call = asyncio.ensure_future(model(ask()))
    await asyncio.sleep(1)
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(1), model.alone():
            pass
    async with asyncio.timeout(11):
        await asyncio.gather(call, model(ask()))


async def dropping(serve, count):
    async def drop(request, body):
        return hang_up(request) if len(sim.requests) <= count else None

    sim, model = await serve(name="candidate", intercept=drop)
    return sim, model


async def test_after_a_lost_connection_each_model_is_probed_once_first(serve, network):
    sim, model = await dropping(serve, 5)
    neighbour = network.server("neighbour", sim.url, ModelSettings())

    def probing(remote):
        async def hook():
            async with remote.alone() as probe:
                await probe(ask(f"probe {remote.name}"))

        remote.on_reconnect = hook

    probing(model)
    probing(neighbour)
    assert all(isinstance(reply, Reply) for reply in await run(model, [ask("a")] * 5))
    await neighbour(ask("b"))
    assert asked(sim) == [*"aaaaa", "probe candidate", *"aaaaa", "probe neighbour", "b"]


async def test_nothing_is_sent_once_the_probe_has_failed(serve):
    sim, model = await dropping(serve, 5)

    async def hook():
        raise Doubt("other weights")

    model.on_reconnect = hook
    outcomes = await run(model, [ask()] * 5) + await run(model, [ask()])
    assert {type(outcome) for outcome in outcomes} == {Doubt}
    assert len(sim.requests) == 5


async def test_a_cancelled_waiter_loses_no_place():
    line = Line(1)
    await line.enter((0, 0))
    first, second, third = (asyncio.ensure_future(line.enter((0, n))) for n in (1, 2, 3))
    await asyncio.sleep(0)
    first.cancel()
    line.leave()
    second.cancel()
    await asyncio.wait_for(third, 1)
    assert line.taken == 1
