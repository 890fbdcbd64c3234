"""A field that a model rejects must not cost a batch, or at most one where no check can be made."""

import asyncio

import pytest
from msgspec.structs import replace

from mtbench_backends.activity import Activity
from mtbench_backends.calls import Request
from mtbench_backends.errors import Pending
from mtbench_backends.network import Network
from mtbench_backends.settings import CostSettings, ModelSettings
from mtbench_backends.wire.providers import PROVIDERS
from tests.asking import error
from tests.batching.desk import HOURS, ITEMS
from tests.lab import write_benchmark

at_azure = pytest.mark.parametrize("desk", ["azure"], indirect=True)


@pytest.mark.parametrize("desk", ["openai", "azure"], indirect=True)
@pytest.mark.parametrize(("name", "takes_it"), [("gpt-5.4", False), ("gpt-5.6-sol", True)])
def test_only_models_that_take_cache_options_get_them_in_a_batch(desk, name, takes_it):
    desk.judge.judge = True
    assert desk.run(desk.model(), f"--judge={desk.judge.provider}:{name}", "--batch").status == 0
    assert desk.sizes() == [ITEMS]
    assert {"prompt_cache_options" in body for body, _ in desk.batches.billed} == {takes_it}


def test_a_candidates_system_prompt_is_checked_before_its_first_batch(desk):
    desk.judge.rejects = ["system"]
    assert desk.run("openai:a", "--system=Be brief.", "--batch", judge=False).status == 0
    assert desk.sizes() == [ITEMS // 2] * 2


@at_azure
@pytest.mark.parametrize("rejects", [[], ["temperature", "seed"]])
def test_each_rejected_field_costs_the_gate_one_batch(desk, rejects):
    write_benchmark(desk.home / "bench", 40)
    desk.server.quality, desk.judge.rejects = {"a": 8, "b": 4}, rejects

    def gate(*_):
        return desk.gate(desk.model("a"), desk.model("b"), "--submit-only")

    runs = desk.until_it_ends(gate, gate)
    assert runs[-1].status == 1, runs[-1].err
    in_vain = [
        j for j in desk.batches.jobs if {status for status, _ in j.results.values()} == {400}
    ]
    assert len(in_vain) == len(rejects)
    for run, field in zip(runs[1:], rejects, strict=False):
        ended = next(line for line in run.err.splitlines() if "ended with 0 of" in line)
        assert "400: Unsupported" in ended and f"'{field}'" in ended


@at_azure
def test_rejections_that_name_no_param_are_all_remembered(desk):
    def script(body):
        field = next((name for name in ("temperature", "seed") if name in body), None)
        return error(400, f"{field} is not supported", param=None) if field else None

    desk.batches.script = script

    def run(*_):
        return desk.run(desk.model(), "--submit-only")

    assert [each.status for each in desk.until_it_ends(run, run)] == [3, 3, 3, 0]


@at_azure
def test_a_one_token_gate_whose_batch_rejects_logprobs_names_the_way_on(desk):
    write_benchmark(desk.home / "bench", 40)
    desk.judge.rejects = ["logprobs"]
    done = desk.gate(desk.model("a"), desk.model("b"), "--batch", "--mode=one-token")
    assert (done.status, len(desk.sizes())) == (2, 1) and "--mode pairwise" in done.err


def test_a_verdict_that_was_submitted_with_a_cap_of_one_is_not_sent_again(desk, monkeypatch):
    for name, value in desk.judge.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(desk.judge.dialect, "invalid", lambda *_: None)  # An older model.
    verdict = Request([{"role": "user", "content": "A or B?"}], 0.0, 1, logprobs=5, key="k")

    async def ask(provider):
        async with Network(Activity(), CostSettings(submit_only=True), desk.out) as network:
            return await network.provider(provider, "judge", ModelSettings(), judge=True)(verdict)

    desk.batches.seconds = HOURS
    with pytest.raises(Pending):
        asyncio.run(ask(replace(PROVIDERS["openai"], one_token_cap=1)))
    desk.batches.seconds = 0
    assert (asyncio.run(ask("openai")).finish, desk.sizes()) == ("length", [1])
