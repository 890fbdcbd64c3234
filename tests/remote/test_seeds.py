import pytest
from aiohttp import web
from msgspec.structs import replace

from benchmarks.simulator import Simulator
from mtbench_backends.settings import ModelSettings
from tests.remote.asking import ask, run


@pytest.mark.parametrize(
    ("block_size", "chosen", "seeded"), [(128, False, False), (128, True, True), (16, False, True)]
)
async def test_only_vllms_cpu_engine_gets_no_seed(network, monkeypatch, block_size, chosen, seeded):
    asked = []

    async def metrics(request):
        asked.append(request.headers.get("Authorization"))
        labels = f'block_size="{block_size}",engine="0",user_specified_block_size="{chosen}"'
        return web.Response(text=f"# A comment\nvllm:cache_config_info{{{labels}}} 1.0\n")

    class WithMetrics(Simulator):
        def app(self):
            app = super().app()
            app.router.add_get("/metrics", metrics)
            return app

    monkeypatch.setenv("MY_KEY", "sk-1")
    async with WithMetrics().serving() as sim:
        remote = network.server("a", sim.url, ModelSettings(key_env="MY_KEY"))
        replies = await run(remote, [replace(ask(seed=n), temperature=0.7) for n in range(20)])
    assert {"seed" in reply.sent for reply in replies} == {seeded}
    assert asked == ["Bearer sk-1"]
