"""The official SDKs must be able to run a batch on the simulator."""

import json

import anthropic
import openai
import pytest

from benchmarks.simulator import Simulator

STRICT = {"api_key": "sk-test", "max_retries": 0, "_strict_response_validation": True}
BODIES = {
    f"r{n}": {"model": "a", "max_tokens": 9, "messages": [{"role": "user", "content": f"Hi {n}"}]}
    for n in range(8)
}


def submit(sdk, endpoint="/v1/chat/completions"):
    lines = [
        json.dumps({"custom_id": id, "method": "POST", "url": endpoint, "body": body})
        for id, body in BODIES.items()
    ]
    file = sdk.files.create(file=("in.jsonl", "\n".join(lines).encode()), purpose="batch")
    assert sdk.files.retrieve(file.id).status == "processed"
    return sdk.batches.create(input_file_id=file.id, endpoint=endpoint, completion_window="24h")


def ended(sdk, batch):
    while batch.status.lower() in ("validating", "in_progress", "cancelling"):
        batch = sdk.batches.retrieve(batch.id)
    return batch


def lines_of(sdk, file):
    return [json.loads(line) for line in sdk.files.content(file).text.splitlines()]


@pytest.mark.parametrize("provider", ["openai", "azure"])
def test_openai_sdk_gets_unordered_results_and_an_error_file(provider):
    with Simulator(provider=provider, key="sk-test").running() as sim:
        # Azure's documented examples do not all fit the SDK's types.
        options = STRICT | {"_strict_response_validation": provider == "openai"}
        root = sim.url if provider == "openai" else f"{sim.origin}/openai/v1"
        sim.batches.expiries = [0.75]
        with openai.OpenAI(base_url=root, **options) as sdk:
            batch = ended(sdk, submit(sdk))
            done, undone = lines_of(sdk, batch.output_file_id), lines_of(sdk, batch.error_file_id)
            assert all(sdk.files.delete(file.id).deleted for file in list(sdk.files.list(limit=2)))
    assert (batch.status, batch.request_counts.completed) == ("expired", 6)
    assert [line["error"]["code"] for line in undone] == ["batch_expired"] * 2
    ids = [line["custom_id"] for line in done + undone]
    assert ids != sorted(ids) == list(BODIES)
    for line in done:
        openai.types.chat.ChatCompletion.model_validate(line["response"]["body"])
    assert (len(sim.batches.billed), sim.batches.leftovers()) == (6, [])


def test_openai_sdk_meets_a_full_queue_cancels_and_pages():
    with (
        Simulator(provider="openai").running() as sim,
        openai.OpenAI(base_url=sim.url, **STRICT) as sdk,
    ):
        sim.batches.seconds, sim.batches.queue_tokens = 10**6, 10
        first, second = submit(sdk), ended(sdk, submit(sdk))
        assert (second.status, second.errors.data[0].code) == ("failed", "token_limit_exceeded")
        assert ended(sdk, sdk.batches.cancel(first.id)).status == "cancelled"
        assert [batch.id for batch in sdk.batches.list(limit=1)] == [second.id, first.id]
        sim.batches.credit = 0
        with pytest.raises(openai.BadRequestError, match="Billing hard limit"):
            submit(sdk)


def test_anthropic_sdk_gets_every_kind_of_result_and_a_repeat_is_billed_again():
    requests = [{"custom_id": id, "params": body} for id, body in BODIES.items()]
    with (
        Simulator(provider="anthropic", key="sk-test").running() as sim,
        anthropic.Anthropic(base_url=sim.origin, **STRICT) as sdk,
    ):
        batches, sim.batches.seconds, sim.batches.credit = sdk.messages.batches, 10**6, 10
        first, second = batches.create(requests=requests), batches.create(requests=requests)
        assert batches.cancel(first.id).processing_status == "canceling"
        assert [batch.id for batch in batches.list(limit=1)] == [second.id, first.id]
        sim.batches.seconds, sim.batches.expiries = 0, [7 / 8]
        kinds = [
            sorted(line.result.type for line in batches.results(batch.id))
            for batch in (first, second)
        ]
        assert batches.delete(first.id).type == "message_batch_deleted"
    assert kinds[0] == ["canceled"] * 4 + ["succeeded"] * 4
    assert kinds[1] == ["errored", "expired"] + ["succeeded"] * 6
    assert sim.batches.billed_twice()
    assert sim.batches.leftovers() == [second.id]
