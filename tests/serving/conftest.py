import pytest

from benchmarks.serving.machine import Machine
from tests.serving.using import left_running


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    """Remembered hashes go to a folder of the test's own; downloaded models stay where they are."""
    from huggingface_hub.constants import HF_HOME

    monkeypatch.setenv("HF_HOME", HF_HOME)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def machine(tmp_path, monkeypatch):
    machine = Machine(tmp_path / "machine")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    for name, value in machine.environment.items():
        monkeypatch.setenv(name, value)
    yield machine
    assert not left_running(machine)
