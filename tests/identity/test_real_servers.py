"""The same command on real servers: first, again, and with a checkpoint ten steps later."""

import importlib.util
import shutil

import pytest

import mtbench
from tests.identity.engines import as_gguf, save_checkpoints, serving
from tests.lab import rows

pytestmark = pytest.mark.engine

VLLM = "vllm serve model --enforce-eager --max-model-len 512 --dtype float32"
SERVERS = {
    "vLLM": VLLM,
    "llama.cpp": "llama-server --model model --ctx-size 2048 --threads 1",
    "transformers": "transformers serve model --device cpu --dtype float32",
}
ANSWERS = 4


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    if not all(map(importlib.util.find_spec, ("transformers", "torch", "fastapi"))):
        pytest.skip("needs the local extra")
    folder = tmp_path_factory.mktemp("checkpoints")
    try:
        yield save_checkpoints(folder)
    except OSError:
        pytest.skip("the model cannot be downloaded")
    shutil.rmtree(folder)


@pytest.mark.parametrize("engine", SERVERS)
def test_stored_answers_are_reused_until_the_model_is_trained_on(engine, lab, request, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    command = SERVERS[engine].split()
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not on PATH")
    earlier, later = request.getfixturevalue("checkpoints")
    if engine == "llama.cpp":
        pytest.importorskip("gguf")
        earlier, later = as_gguf(earlier), as_gguf(later)

    def started(checkpoint):
        (lab.home / "model").unlink(missing_ok=True)
        (lab.home / "model").symlink_to(checkpoint)
        return serving(command, lab.home / "server.log", lab.home)

    def new_answers(url):
        # One at a time, since a batch would reword greedy answers under the same weights.
        own = {"limit": 2, "max_tokens": 32, "temperature": 0, "concurrency": 1}
        report = mtbench.run(f"model@{url}", **lab.options, **own)
        assert report.complete, report.problems
        return report.spending["model"].new.calls

    with started(earlier) as url:
        assert new_answers(url) >= ANSWERS  # One more call shows whether the model thinks.
        assert new_answers(url) == 0
    with started(later) as url:
        assert new_answers(url) >= ANSWERS
    plans = [row for row in rows(lab.out, "results") if row["kind"] == "plan"]
    assert len({plan["identity"] for plan in plans}) == 2
    if engine != "transformers":
        assert plans[0]["origin"]["engine"].startswith(f"{engine} ")
