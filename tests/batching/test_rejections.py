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
from tests.batching.batch_lab import HOURS, ITEMS
from tests.lab import write_benchmark

at_azure = pytest.mark.parametrize("lab", ["azure"], indirect=True)


@pytest.mark.parametrize("lab", ["openai", "azure"], indirect=True)
@pytest.mark.parametrize(("name", "takes_it"), [("gpt-5.4", False), ("gpt-5.6-sol", True)])
def test_only_models_that_take_cache_options_get_them_in_a_batch(lab, name, takes_it):
    lab.judge.judge = True
    assert lab.run(lab.model(), f"--judge={lab.judge.provider}:{name}", "--batch").status == 0
    assert lab.sizes() == [ITEMS]
    assert {"prompt_cache_options" in body for body, _ in lab.batches.billed} == {takes_it}


def test_a_candidates_system_prompt_is_checked_before_its_first_batch(lab):
    lab.judge.rejects = ["system"]
    assert lab.run("openai:a", "--system=Be brief.", "--batch", judge=False).status == 0
    assert lab.sizes() == [ITEMS // 2] * 2


@at_azure
@pytest.mark.parametrize("rejects", [[], ["temperature", "seed"]])
@pytest.mark.slow
def test_each_rejected_field_costs_the_gate_one_batch(lab, rejects):
    write_benchmark(lab.home / "bench", 40)
    lab.server.quality, lab.judge.rejects = {"a": 8, "b": 4}, rejects

    def gate(*_):
        return lab.gate(lab.model("a"), lab.model("b"), "--submit-only")

    runs = lab.until_it_ends(gate, gate)
    assert runs[-1].status == 1, runs[-1].err
    in_vain = [j for j in lab.batches.jobs if {status for status, _ in j.results.values()} == {400}]
    assert len(in_vain) == len(rejects)
    for run, field in zip(runs[1:], rejects, strict=False):
        ended = next(line for line in run.err.splitlines() if "ended with 0 of" in line)
        assert "400: Unsupported" in ended and f"'{field}'" in ended


@at_azure
def test_rejections_that_name_no_param_are_all_remembered(lab):
    def script(body):
        field = next((name for name in ("temperature", "seed") if name in body), None)
        return error(400, f"{field} is not supported", param=None) if field else None

    lab.batches.script = script

    def run(*_):
        return lab.run(lab.model(), "--submit-only")

    assert [each.status for each in lab.until_it_ends(run, run)] == [3, 3, 3, 0]


@at_azure
def test_a_one_token_gate_whose_batch_rejects_logprobs_names_the_way_on(lab):
    write_benchmark(lab.home / "bench", 40)
    lab.judge.rejects = ["logprobs"]
    done = lab.gate(lab.model("a"), lab.model("b"), "--batch", "--mode=one-token")
    assert (done.status, len(lab.sizes())) == (2, 1) and "--mode pairwise" in done.err


def test_a_verdict_that_was_submitted_with_max_tokens_of_one_is_not_sent_again(lab, monkeypatch):
    for name, value in lab.judge.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(lab.judge.dialect, "invalid", lambda *_: None)  # An older model.
    verdict = Request([{"role": "user", "content": "A or B?"}], 0.0, 1, logprobs=5, key="k")

    async def ask(provider):
        async with Network(Activity(), CostSettings(submit_only=True), lab.out) as network:
            return await network.provider(provider, "judge", ModelSettings(), judge=True)(verdict)

    lab.batches.seconds = HOURS
    with pytest.raises(Pending):
        asyncio.run(ask(replace(PROVIDERS["openai"], one_token_limit=1)))
    lab.batches.seconds = 0
    assert (asyncio.run(ask("openai")).finish, lab.sizes()) == ("length", [1])
