import asyncio
import math

import pytest

from benchmarks.simulator import Hosted
from mtbench_backends.errors import Transient
from mtbench_backends.pacing.waiting import PrioritySemaphore
from mtbench_backends.remote import CallState
from mtbench_backends.settings import ModelSettings
from tests.asking import ask, hang_up, run


def asked(sim):
    return [seen.body["messages"][0]["content"] for seen in sim.requests]


async def test_models_at_one_address_share_their_slots_and_a_judge_has_its_own(serve, network):
    sim, judge = await serve()
    first, second = (network.server(name, sim.url, ModelSettings()) for name in "ab")
    assert first.slots is second.slots is not judge.slots


async def test_probes_have_the_endpoint_to_themselves(serve, network):
    sim, model = await serve(name="candidate", pace=Hosted(1, math.inf))
    neighbour = network.server("neighbour", sim.url, ModelSettings())

    async def probe(name):
        await asyncio.sleep(0.25)
        async with model.alone():
            await model.probe(ask(name), alone=True)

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


async def dropping(serve, count, **options):
    async def drop(request, body):
        return hang_up(request) if len(sim.requests) <= count else None

    sim, model = await serve(name="candidate", intercept=drop, **options)
    return sim, model


async def test_after_a_lost_connection_only_a_call_with_the_new_count_is_sent(serve, network):
    sim, model = await dropping(serve, 5)
    neighbour = network.server("neighbour", sim.url, ModelSettings())
    held = await asyncio.gather(*(model.call_unless_disconnected(ask("a"), 0) for _ in range(5)))
    held.append(await neighbour.call_unless_disconnected(ask("b"), 0))
    assert {type(each) for each in held} == {CallState}

    await model.probe(ask("probe"))
    assert (await model.call_unless_disconnected(ask("a"), model.lost_connections, held[0])).text
    assert asked(sim) == [*"aaaaa", "probe", "a"]


async def test_calls_that_are_held_back_use_up_no_rate_limit(serve, clock):
    sim, model = await dropping(serve, 1, settings={"rpm": 6})
    await asyncio.gather(*(model.call_unless_disconnected(ask(), 0) for _ in range(20)))
    assert len(sim.requests) == 1
    assert clock() < 15  # Only the call at the head of the line has waited its ten seconds.


async def test_a_call_that_always_loses_its_connection_is_given_up_though_it_is_held_back(serve):
    sim, model = await dropping(serve, math.inf)
    state = None
    with pytest.raises(Transient, match="gave up after 16"):
        while True:
            state = await model.call_unless_disconnected(ask(), model.lost_connections, state)
    assert len(sim.requests) == 16


@pytest.mark.parametrize("provider", ["vllm", "openai"])
async def test_concurrency_counts_requests_however_they_are_made(serve, provider):
    sim, judge = await serve(provider, pace=Hosted(), settings={"concurrency": 3})
    await asyncio.gather(*(call(ask()) for call in [judge] * 20 + [judge.probe] * 5))
    assert sim.stats.peak_in_flight == 3


async def test_a_cancelled_waiter_loses_no_slot():
    slots = PrioritySemaphore(1)
    await slots.enter((0, 0))
    first, second, third = (asyncio.ensure_future(slots.enter((0, n))) for n in (1, 2, 3))
    await asyncio.sleep(0)
    first.cancel()
    slots.leave()
    second.cancel()
    await asyncio.wait_for(third, 1)
    assert slots.taken == 1
