import pytest
from aiohttp import web
from msgspec.structs import replace

from benchmarks.simulator import Simulator
from mtbench_backends.settings import ModelSettings
from tests.asking import ask, run

CPUS_OWN = 'block_size="128",user_specified_block_size="False"'


@pytest.mark.parametrize(
    ("version", "labels", "seeded"),
    [
        ("0.36.0+cpu", CPUS_OWN, True),
        ("0.32.0+cpu", 'block_size="32",user_specified_block_size="True"', False),
        ("0.32.0", f'{CPUS_OWN},kv_cache_memory_bytes="1073741824"', False),
        ("0.32.0", CPUS_OWN, False),
        ("0.32.0", f'{CPUS_OWN},mamba_ssm_cache_dtype="float32"', False),
        # CUTLASS MLA, on a GPU.
        ("0.32.0", f'{CPUS_OWN},kv_cache_memory_bytes="None",mamba_ssm_cache_dtype="auto"', True),
        ("0.32.0", 'block_size="16",kv_cache_memory_bytes="1073741824"', True),
    ],
)
async def test_only_an_older_vllm_on_a_cpu_gets_no_seed(network, version, labels, seeded):
    asked = []

    async def about(request):
        asked.append(request.path)
        if request.path == "/version":
            return web.json_response({"version": version})
        return web.Response(text=f"# A comment\nvllm:cache_config_info{{{labels}}} 1.0\n")

    class WithMetrics(Simulator):
        def app(self):
            app = super().app()
            app.router.add_get("/{route:metrics|version}", about)
            return app

    async with WithMetrics().serving() as sim:
        remote = network.server("a", sim.url, ModelSettings())
        replies = await run(remote, [replace(ask(seed=n), temperature=0.7) for n in range(20)])
    assert {"seed" in reply.sent for reply in replies} == {seeded}
    assert asked == ["/metrics", "/version"]
