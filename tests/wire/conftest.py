import asyncio
import os
import time
from contextlib import AsyncExitStack

import pytest

from benchmarks.simulator import Simulator
from mtbench_backends.activity import Activity
from mtbench_backends.network import Network
from mtbench_backends.settings import ModelSettings
from mtbench_backends.wire.providers import PROVIDERS


@pytest.fixture(autouse=True)
def no_real_provider(monkeypatch):
    """A test that forgets its simulator must not reach a provider, or use anyone's key."""
    for provider in PROVIDERS.values():
        monkeypatch.setenv(provider.url_env, "not set by the test")
        monkeypatch.delenv(provider.key_env, raising=False)
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


@pytest.fixture
async def clock(monkeypatch):
    """Time that jumps ahead whenever no socket is ready, so minutes of waiting take none."""
    loop = asyncio.get_running_loop()
    started = now = time.monotonic()
    threads = set()
    select, run_in_executor = loop._selector.select, loop.run_in_executor

    def select_or_jump(timeout):
        nonlocal now
        if timeout is None or (timeout and threads):
            return select(None)
        events = select(0) or (select(0.001) if timeout > 0.5 else [])
        now += 1e-6 + (0 if events else timeout)
        return events

    def run_in_thread(*arguments):
        future = run_in_executor(*arguments)
        threads.add(future)
        future.add_done_callback(threads.discard)
        return future

    with monkeypatch.context() as patch:
        patch.setattr(time, "monotonic", lambda: now)
        patch.setattr(loop._selector, "select", select_or_jump)
        patch.setattr(loop, "run_in_executor", run_in_thread)
        yield lambda: now - started


@pytest.fixture
def activity():
    return Activity()


@pytest.fixture
async def network(activity, clock):
    async with Network(activity) as network:
        yield network


@pytest.fixture
async def serve(network, monkeypatch):
    """Starts a simulator, and gives it with a remote model that calls it."""
    async with AsyncExitStack() as stack:

        async def serve(provider="vllm", *, name="judge", settings=None, on=network, **options):
            sim = await stack.enter_async_context(Simulator(provider=provider, **options).serving())
            settings, judge = ModelSettings(**settings or {}), name != "candidate"
            if provider == "vllm":
                return sim, on.server(name, sim.url, settings, judge=judge)
            for variable, value in sim.environment.items():
                monkeypatch.setenv(variable, value)
            assert os.environ[PROVIDERS[provider].url_env].startswith(sim.origin)
            return sim, on.provider(provider, name, settings, judge=judge)

        yield serve
