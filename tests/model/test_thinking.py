"""`max_tokens` is for the answer. Thinking gets its own budget, and costs a plain model nothing."""

import asyncio
import json
from contextlib import contextmanager
from dataclasses import dataclass, field

import pytest
from aiohttp import web

import mtbench
from mtbench_backends import markers
from mtbench_backends.calls import Reply, Request, Usage
from mtbench_backends.model.thinking import ThinkingDetector
from mtbench_backends.store.journal import key_of
from tests.lab import about, is_work, reply, rows, work

MAX_TOKENS = 40


@dataclass
class Thinker:
    """A server's model whose every token is a word of four letters."""

    form: str
    thinking: int = 100
    answer: int = 30
    context: int = 10**6
    first_words: str = "Okay, "
    answers_with: str = ""
    billed: list = field(default_factory=list)

    async def __call__(self, request, body):
        limit = body.get("max_tokens") or body["max_completion_tokens"]
        if limit > self.context:
            error = {"message": "Input validation error: inputs tokens + max_new_tokens too many"}
            return web.json_response({"error": error}, status=422)
        wanted = 0 if self.form == "plain" else self.thinking
        length = self.answer if is_work(body) else 1
        thought, said = min(wanted, limit), max(0, min(length, limit - wanted))
        scratch, text = self.first_words + "hmm " * thought, "yes " * said
        text = text and self.answers_with + text
        closed = thought == wanted
        message = {
            "plain": {"content": text},
            "tags": {"content": f"<think>{scratch}" + f"</think>{text}" * closed},
            "magistral": {"content": f"[THINK]{scratch}" + f"[/THINK]{text}" * closed},
            "granite": {
                "content": f"Here is my thought process: {scratch}"
                + f"Here is my response: {text}" * closed
            },
            "unopened": {"content": scratch + f"</think>{text}" * closed},
            "field": {"content": text or None, "reasoning": scratch},
            "echo": {"content": text or scratch, "reasoning_content": scratch},
            "hidden": {"content": text},
            "unreported": {"content": text},
        }[self.form]
        usage = {"prompt_tokens": 50, "completion_tokens": thought + said}
        if self.form == "hidden":
            usage["completion_tokens_details"] = {"reasoning_tokens": thought}
        if is_work(body):
            self.billed.append(thought + said)
        choice = {"message": message, "finish_reason": "length" if said < length else "stop"}
        return web.json_response({"choices": [choice], "usage": usage})


FORMS = ["tags", "magistral", "granite", "unopened", "field", "echo", "hidden", "unreported"]


def run(lab, name="a#1", **options):
    name, _, revision = name.partition("#")
    written = lab.model(name) + f"#{revision}" * bool(revision)
    return mtbench.run(written, **lab.options | {"max_tokens": MAX_TOKENS} | options).models[name]


def shown_to_judge(lab):
    return json.dumps(work(lab.judge))


@pytest.mark.parametrize("form", FORMS)
def test_thinking_gets_a_budget_and_a_resume_is_free(lab, form):
    lab.server.intercept = Thinker(form)
    model = run(lab)
    assert (model.judged, model.empty, model.truncated) == (16, 0, 0)
    assert model.thinking == 16 or form == "unreported"
    assert "hmm" not in shown_to_judge(lab) + json.dumps(work(lab.server))
    stored = rows(lab.out, "calls"), rows(lab.out, "results")
    lab.forget_requests()
    assert run(lab).score == model.score
    assert (lab.server.requests, work(lab.judge)) == ([], [])
    assert (rows(lab.out, "calls"), rows(lab.out, "results")) == stored


@pytest.mark.parametrize("form", FORMS)
def test_a_probed_server_is_asked_once_for_each_answer(lab, form):
    lab.server.intercept = thinker = Thinker(form)
    run(lab, "a")
    assert thinker.billed == [130] * 16


@pytest.mark.parametrize("form", FORMS)
def test_a_providers_model_is_paid_once_for_each_answer(lab, monkeypatch, form):
    lab.server.intercept = thinker = Thinker(form)
    monkeypatch.setenv("OPENAI_BASE_URL", lab.server.url)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-test")
    assert mtbench.run("openai:a", max_tokens=MAX_TOKENS, **lab.options).complete
    assert thinker.billed == [130] * 16


def test_a_providers_model_that_thinks_only_on_real_questions_is_paid_once(lab, monkeypatch):
    thinker, plain = Thinker("hidden"), Thinker("plain")
    lab.server.intercept = lambda request, body: (thinker if is_work(body) else plain)(
        request, body
    )
    monkeypatch.setenv("OPENAI_BASE_URL", lab.server.url)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-test")
    assert mtbench.run("openai:gpt-6.1-terra", max_tokens=MAX_TOKENS, **lab.options).complete
    assert thinker.billed == [130] * 16


@pytest.mark.parametrize("form", FORMS)
def test_the_answer_is_held_to_the_token_limit_as_a_plain_models_is(lab, form):
    lab.server.intercept = Thinker(form, answer=300, thinking=2000)
    assert run(lab).truncated == 16
    answer = mtbench.show(lab.out, 1, "a")[0].turns[0].answer.text
    assert answer.split()[:-1] == ["yes"] * (len(answer.split()) - 1)
    assert len(answer) / 4 == pytest.approx(MAX_TOKENS, abs=0 if form == "hidden" else 1)
    assert "yes " * (MAX_TOKENS + 2) not in shown_to_judge(lab)


@pytest.mark.parametrize("budget", [0, 500])
@pytest.mark.parametrize("form", FORMS)
def test_thinking_that_is_cut_off_is_no_answer(lab, form, budget):
    lab.server.intercept = Thinker(form, thinking=1000)
    model = run(lab, max_thinking_tokens=budget)
    assert (model.empty, model.truncated) == (16, 16)
    assert "hmm" not in shown_to_judge(lab) + json.dumps(work(lab.server))
    lab.forget_requests()
    assert run(lab, max_thinking_tokens=budget).empty == 16
    assert lab.server.requests == []
    assert run(lab).empty == 0


def test_thinking_that_never_ends_and_shows_no_marker_is_no_answer(lab):
    lab.server.intercept = Thinker("unopened", thinking=10**5)
    assert run(lab, max_thinking_tokens=100).empty == 16


@pytest.mark.parametrize("answer", [30, 300])
def test_a_plain_model_is_asked_what_it_always_was(lab, answer):
    lab.server.intercept = thinker = Thinker("plain", answer=answer)
    assert run(lab).empty == 0
    assert thinker.billed == [min(answer, MAX_TOKENS)] * 16
    assert {body["max_tokens"] for body in work(lab.server)} == {MAX_TOKENS}
    # Only when every answer is cut off does one token show that none of them was thinking.
    assert len(lab.server.requests) == 16 + (answer > MAX_TOKENS)


LOOKALIKES = ["Here's my thought process: ", "Here is the tag:\n\n    </think>\n\n"]
# Each could as well be the end of some thinking.
SHOWING_THE_TAG = [
    "Template:\n\n    reasoning goes here</think>\n\n",
    "Tags:\n- closing tag: </think>\n- other ",
    "> foo </think>\n\n",
]
# Each could as well be an answer that shows the tag.
ENDING_THINKING = ["hmm\n  - b\n  </think>\n\n", "hmm </think> ", "hmm `a </think>b` "]
USUAL_THINKING = "Okay, hmm.\n</think>\n\n"


@contextmanager
def as_the_last_release(monkeypatch):
    """0.2.0 read each reply by its text alone."""
    split = markers.split
    with monkeypatch.context() as release:
        release.setattr(markers, "split", lambda text, **how: split(text, cut_off=True))
        release.setattr(markers, "_is_set_apart", lambda before, after: False)
        release.setattr(ThinkingDetector, "resolve_marker", lambda self, request, reply: reply)
        yield


def saying(odd, usual, *, questions=(1,), **more):
    """The odd replies come first, when nothing is known of the model yet."""

    async def answer(request, body):
        if body.get("logprobs"):  # A probe of the weights.
            return None
        if any(about(body, question) for question in questions):
            return reply(odd, **more)
        await asyncio.sleep(0.05)
        return reply(usual, **more)

    return answer


def first_answer(lab, question=1):
    return mtbench.show(lab.out, question, "a")[0].turns[0].answer.text


@pytest.mark.parametrize("answer", [30, 300])
@pytest.mark.parametrize("opening", LOOKALIKES)
def test_a_plain_answer_that_looks_like_thinking_is_judged(lab, opening, answer):
    lab.server.intercept = Thinker("plain", answer=answer, answers_with=opening)
    model = run(lab)
    assert (model.empty, model.thinking, model.truncated) == (0, 0, 16 * (answer > MAX_TOKENS))
    assert first_answer(lab).startswith(f"{opening}yes")
    assert shown_to_judge(lab).count(json.dumps(opening)[1:-1]) == 8 + 8 * 2
    assert "yes " * (MAX_TOKENS + 2) not in shown_to_judge(lab)


@pytest.mark.parametrize("answer", [30, 300])
@pytest.mark.parametrize("opening", [*LOOKALIKES, SHOWING_THE_TAG[1]])
def test_a_rerun_mends_an_answer_that_was_stored_as_thinking(lab, monkeypatch, opening, answer):
    odd, usual = Thinker("plain", answer=answer, answers_with=opening), Thinker("plain")

    async def odd_at_first_about_two(request, body):
        return await (odd if about(body, 2) and len(body["messages"]) == 1 else usual)(
            request, body
        )

    lab.server.intercept = odd_at_first_about_two
    with as_the_last_release(monkeypatch):
        before = run(lab)
    assert before.thinking == 1
    with_no_model = mtbench.run(**{name: lab.options[name] for name in ("judge", "out")})
    assert (with_no_model.status, "Run the model once more" in with_no_model.problems[0]) == (
        2,
        True,
    )
    lab.forget_requests()
    mended = run(lab)
    # The second turn had been shown the wrong first answer, and so had both judgments.
    assert [len(body["messages"]) for body in work(lab.server)] == [3]
    assert [about(body, 2) for body in work(lab.judge)] == [True, True]
    assert (mended.empty, mended.thinking, mended.truncated) == (0, 0, answer > MAX_TOKENS)
    paid = {row["usage"]["output_tokens"] for row in rows(lab.out, "results") if "call" in row}
    assert paid == {30, sum(odd.billed)}
    assert first_answer(lab, 2).startswith(f"{opening}yes")
    assert "yes " * (MAX_TOKENS + 2) not in shown_to_judge(lab)
    if answer < MAX_TOKENS:  # A longer one was asked again, so its cut is an estimate.
        assert mended.score == run(lab, out=lab.home / "fresh").score

    stored = rows(lab.out, "calls")
    assert run(lab).score == run(lab, max_thinking_tokens=500).score == mended.score
    assert rows(lab.out, "calls") == stored


def assert_a_rerun_changes_nothing(lab, *name, **options):
    stored = rows(lab.out, "calls"), rows(lab.out, "results")
    lab.forget_requests()
    run(lab, *name, **options)
    assert mtbench.run(judge=lab.options["judge"], out=lab.out).complete
    assert lab.calls() == (0, 0)
    assert (rows(lab.out, "calls"), rows(lab.out, "results")) == stored


@pytest.mark.parametrize(
    ("name", "options"),
    [("a", {}), ("a#1", {}), ("a#1", {"concurrency": 1}), ("a#1", {"limit": 1})],
)
@pytest.mark.parametrize("opening", SHOWING_THE_TAG)
def test_a_closing_tag_is_text_for_a_model_that_does_not_think(lab, opening, name, options):
    lab.server.intercept = saying(text := f"{opening}Done.", "Yes.")
    assert run(lab, name, **options).thinking == 0
    shown = mtbench.show(lab.out, 1, "a")[0].turns[0].answer
    assert (shown.text, shown.thinking, shown.parts) == (text, "", [])
    assert shown_to_judge(lab).count(json.dumps(text)[1:-1]) == 3
    assert json.dumps(text) in json.dumps(work(lab.server))
    assert_a_rerun_changes_nothing(lab, name, **options)


def test_a_closing_tag_is_text_once_the_server_has_set_the_thinking_apart(lab):
    lab.server.intercept = saying(*[text := f"{SHOWING_THE_TAG[2]}Done."] * 2, reasoning="hmm")
    run(lab)
    assert first_answer(lab) == text


@pytest.mark.parametrize("options", [{}, {"concurrency": 1}])
@pytest.mark.parametrize("thinking", ENDING_THINKING)
def test_any_closing_tag_ends_the_thinking_of_a_model_that_never_opens_it(lab, thinking, options):
    lab.server.intercept = saying(f"{thinking}| a | b |", f"{USUAL_THINKING}Yes.")
    assert run(lab, **options).thinking == 16
    assert first_answer(lab).endswith("| a | b |")
    assert "hmm" not in first_answer(lab) + shown_to_judge(lab) + json.dumps(work(lab.server))
    assert_a_rerun_changes_nothing(lab, **options)


@pytest.mark.parametrize(
    ("more", "answer"),
    [({}, "b"), ({"reasoning": "Parsed."}, "a </think> b"), ({"finish": "length"}, "")],
)
def test_a_template_that_opens_the_thinking_needs_no_other_reply(more, answer):
    detector, request = ThinkingDetector(opens_thinking=True), Request([], 0.0, MAX_TOKENS)
    read = detector.resolve_marker(request, Reply("a </think> b", usage=Usage(1), **more))
    assert detector.as_stored(request, read).answer == answer


def test_a_model_that_thinks_now_and_then_is_read_by_its_text(lab):
    lab.server.intercept = saying(f"{USUAL_THINKING}Yes.", "Yes.", questions=(1, 2, 3))
    assert run(lab).thinking == 6
    assert "hmm" not in shown_to_judge(lab)
    assert_a_rerun_changes_nothing(lab)


@pytest.mark.parametrize("thinking", ENDING_THINKING[:2])
def test_thinking_that_the_last_release_read_well_is_read_as_it_was(lab, monkeypatch, thinking):
    lab.server.intercept = saying(f"{thinking}| a | b |", f"{USUAL_THINKING}Yes.")
    with as_the_last_release(monkeypatch):
        run(lab)
    assert first_answer(lab) == "| a | b |"
    assert_a_rerun_changes_nothing(lab)


def test_the_token_limit_is_for_the_answer_that_the_other_replies_show(lab):
    usual = Thinker("unopened")
    odd = Thinker("unopened", first_words="Not <think> but ")  # Its tag seems to close that one.
    lab.server.intercept = lambda request, body: (odd if about(body, 1) else usual)(request, body)
    assert (run(lab, "a").truncated, first_answer(lab)) == (0, "yes " * 30)


def test_a_judge_that_opens_with_its_thought_process_is_asked_once(lab):
    lab.judge.intercept = Thinker("plain", answers_with="Here's my thought process: [[7]] ")
    model = run(lab)
    assert (model.score, model.asked_again) == (7, 0)


def test_only_replies_that_thinking_cut_short_are_asked_again(lab):
    short, long = Thinker("unopened", thinking=5), Thinker("unopened")

    async def long_about_two(request, body):
        return await (long if about(body, 2) else short)(request, body)

    lab.server.intercept = long_about_two
    assert run(lab, max_thinking_tokens=0).empty == 2
    # As format 1 stored them, with no word of which were scratch work.
    for path in (lab.out / "calls").glob("*.jsonl"):
        lines = path.read_text().splitlines(keepends=True)
        path.write_text("".join(line for line in lines if '"kept"' not in line))
    lab.forget_requests()
    assert run(lab).empty == 0
    assert [about(body, 2) for body in work(lab.server)] == [True, True]


def test_a_smaller_budget_keeps_the_replies_that_fit_in_it(lab):
    lab.server.intercept = Thinker("tags")
    run(lab)
    lab.forget_requests()
    assert (run(lab, max_thinking_tokens=200).empty, lab.calls()) == (0, (0, 0))
    assert run(lab, max_thinking_tokens=20).empty == 16


def test_a_small_context_gives_what_budget_it_has(lab):
    lab.server.intercept = Thinker("tags", context=2048)
    assert (run(lab).judged, run(lab).empty) == (16, 0)


def test_a_judges_unmarked_scratch_work_gives_no_score(lab):
    lab.judge.intercept = Thinker("unopened", thinking=10**5, first_words="Okay, maybe [[9]]. ")
    assert run(lab).judged == 0
    assert "hmm" not in shown_to_judge(lab)


def test_replies_that_were_stored_with_a_service_tier_are_reused(lab):
    model = run(lab, judge_extra={"user": "me"})
    for path in (lab.out / "calls").glob("*.jsonl"):
        stored = [json.loads(line) for line in path.read_text().splitlines()]
        for row in stored:
            if "user" in row["reply"]["sent"]:
                settings = {"extra": {"user": "me", "service_tier": "flex"}}
                row |= {"v": 1, "key": key_of(row["identity"], settings, Request(**row["request"]))}
                row["reply"]["sent"]["service_tier"] = "flex"
        path.write_text("".join(json.dumps(row) + "\n" for row in stored))
    lab.forget_requests()
    for tier in ({}, {"service_tier": "flex"}):
        assert run(lab, judge_extra={"user": "me"} | tier).score == model.score
    assert lab.calls() == (0, 0)
