"""Checkpoints that think, and those that sample in their own way."""

import json

import pytest

from benchmarks.serving.machine import TEMPLATE, save_checkpoint
from mtbench_backends.calls import Request
from mtbench_backends.markers import split
from mtbench_backends.serving.template import TEMPLATE_MARKERS, thinking_in
from mtbench_backends.settings import ModelSettings
from tests.lab import rows, work
from tests.serving.using import answer_of, flags, using

MESSAGES = [{"role": "user", "content": "Hello"}]
OPENS = TEMPLATE + "{% if add_generation_prompt %}<think>\n{% endif %}"
SWITCHED = (
    "User: {% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}"
    "{% generation %}{{ strftime_now('') }}{% endgeneration %}{# The model opens it itself. #}"
)


def save_thinker(folder, template, weights="thinker", tokens=("<think>", "</think>")):
    save_checkpoint(folder, weights)
    (folder / "chat_template.jinja").write_text(template)
    added = [{"id": n, "content": text, "special": False} for n, text in enumerate(tokens)]
    (folder / "tokenizer.json").write_text(json.dumps({"added_tokens": added}))
    return folder


@pytest.mark.parametrize(
    ("template", "tokens", "parser"),
    [(OPENS, ("<think>", "</think>"), "deepseek_r1"), (OPENS, (), None), (SWITCHED, (), None)],
)
def test_thinking_gets_a_budget_and_is_never_the_answer(lab, machine, template, tokens, parser):
    model = save_thinker(lab.home / "model", template, tokens=tokens)
    assert lab.run(model, "--max-tokens=20").status == 0
    assert flags(machine).get("--reasoning-parser") == parser
    judged = str(work(lab.judge))
    assert "A: The answer." in judged and "Well." not in judged

    lab.out = lab.home / "without-budget"
    lab.run(model, "--max-tokens=20", "--max-thinking-tokens=0")
    assert len(rows(lab.out, "calls")) >= 16
    assert "Well." not in str(work(lab.judge))


async def test_a_model_that_was_tuned_not_to_think_keeps_its_answers(tmp_path, machine):
    async with using(tmp_path) as pool:
        assert await pool.evaluate(save_thinker(tmp_path / "m", SWITCHED, "a")) == [answer_of("a")]


@pytest.mark.parametrize(
    ("template", "settings", "engine", "expected"),
    [
        (TEMPLATE, {}, "vllm", (False, False, True)),
        (TEMPLATE, {}, "transformers", (False, False, False)),
        (OPENS, {}, "vllm", (True, True, False)),
        (SWITCHED, {}, "vllm", (True, False, False)),
        (SWITCHED, {"effort": "none"}, "vllm", (False, False, True)),
        (
            SWITCHED,
            {"chat_template_kwargs": {"enable_thinking": False}},
            "vllm",
            (False, False, True),
        ),
    ],
)
async def test_what_a_model_does_is_known_with_no_gpu(
    tmp_path, machine, template, settings, engine, expected
):
    async with using(tmp_path, engine=engine) as pool:
        model = pool.model(
            save_thinker(tmp_path / "m", template), settings=ModelSettings(**settings)
        )
        await model.identify()
        logprobs = await model.try_logprobs(Request([{"role": "user", "content": "A?"}], 0.0, 1))
        assert (model.thinks, model.opens_thinking, logprobs) == expected
    assert not (tmp_path / "logs").exists()


@pytest.mark.parametrize(
    ("template", "parser"),
    [
        ("<|channel>thought<channel|>{{ messages }}", "gemma4"),
        ("<|channel|>final<|message|>{{ messages }}", "openai_gptoss"),
        ("{{ raise_exception('no') }}<think>", None),
    ],
)
def test_other_forms_have_their_parsers(template, parser):
    assert thinking_in(template, {}).parser([]) == parser


@pytest.mark.parametrize("markers", TEMPLATE_MARKERS, ids=lambda markers: markers.opening)
def test_thinking_that_a_template_marks_is_also_found_in_a_reply(markers):
    channel = "analysis<|message|>" if markers.parser == "openai_gptoss" else ""
    assert split(f"{markers.opening}{channel}Hmm.{markers.closing}Four.").answer == "Four."


async def test_a_judge_that_thinks_can_still_be_asked_for_its_verdict_alone(tmp_path, machine):
    async with using(tmp_path) as pool:
        model = pool.model(save_thinker(tmp_path / "model", OPENS), judge=True)
        reply = await model(Request(MESSAGES, 0.0, 1, frame=("[[", "]]")))
    assert reply.answer.startswith("[[Hmm.")


@pytest.mark.parametrize(
    ("config", "sent"),
    [
        ({"temperature": 0.6, "top_k": 20, "top_p": 0.95}, (0.6, 20, 0.95)),
        ({"temperature": None}, (1.0, -1, 1.0)),
        ({"temperature": 0.6, "do_sample": False}, (0.0, -1, 1.0)),
    ],
)
async def test_own_sampling_is_the_generation_configs(tmp_path, machine, config, sent):
    folder = save_checkpoint(tmp_path / "model", "a")
    (folder / "generation_config.json").write_text(json.dumps(config))
    async with using(tmp_path) as pool:
        model = pool.model(folder, own_sampling=True)
        own, usual = [(await model(Request(MESSAGES, value, 9))).sent for value in (None, 0.7)]
        before = await model.identify()
        (folder / "generation_config.json").write_text('{"temperature": 1.5}')
        assert await pool.model(folder, own_sampling=True).identify() != before
    assert (own["temperature"], own["top_k"], own["top_p"]) == sent
    assert (usual["temperature"], usual["top_k"], usual["top_p"]) == (0.7, -1, 1.0)
