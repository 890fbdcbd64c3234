import pytest

from tests.lab import write_benchmark


@pytest.fixture
def gate(lab):
    write_benchmark(lab.home / "bench", count=40)
    lab.server.quality = {"base": 7, "good": 9, "bad": 3.5}

    def gate(candidate, *more, baseline=None, json=True):
        _, *flags = lab.arguments(*more)
        flags = [flag for flag in flags if json or flag != "--json"]
        return lab.command("gate", baseline or lab.model("base"), candidate, *flags)

    return gate
