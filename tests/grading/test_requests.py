import json

import pytest

from mtbench.grading.mode import JudgePrompt
from mtbench.grading.modes import MODES
from mtbench.grading.templates import mt_bench_messages
from mtbench.questions.requests import answer_request
from mtbench.questions.types import Question
from mtbench_backends.calls import Reply
from tests.questions.conftest import load

QUESTION = Question(id="q", category="c", turns=["one?", "two?", "three?"], temperature=0.3)


def judge_request(benchmark, question, answers, other=None, *, max_tokens, **numbers):
    mode = MODES["pairwise" if other else "single"]
    order = JudgePrompt(mt_bench_messages(benchmark, question, answers, other))
    return mode.request(order, question, max_tokens, **numbers)


def rows(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def test_a_turn_follows_its_history_under_both_system_prompts():
    question = Question(id="q", category="c", turns=["a?", "b?"], temperature=0.3, system="Theirs")
    request = answer_request(question, ["A"], max_tokens=9, system="Mine")
    assert [(m["role"], m["content"]) for m in request.messages] == [
        ("system", "Mine\n\nTheirs"),
        ("user", "a?"),
        ("assistant", "A"),
        ("user", "b?"),
    ]
    assert (request.temperature, request.max_tokens) == (0.3, 9)


def test_seeds_never_change_since_stored_keys_hold_them():
    first, second = (answer_request(QUESTION, [], sample=n, max_tokens=9) for n in (0, 1))
    assert first.messages == [{"role": "user", "content": "one?"}]
    assert (first.seed, second.seed) == (1966585389, 1976992566)


def test_each_sample_and_attempt_is_a_request_of_its_own(loaded):
    requests = [
        judge_request(loaded(), QUESTION, ["x"], sample=sample, attempt=attempt, max_tokens=9)
        for sample, attempt in [(0, 0), (0, 1), (1, 0)]
    ]
    assert [(r.sample, r.attempt) for r in requests] == [(0, 0), (0, 1), (1, 0)]
    assert len({request.seed for request in requests}) == 3


def test_braces_in_an_answer_stay_text(loaded):
    request = judge_request(loaded(), QUESTION, ["{question} {{x}} {"], max_tokens=9)
    assert request.messages[1]["content"] == "question=<one?>\nanswer=<{question} {{x}} {>"


def test_a_third_turn_is_graded_with_all_that_came_before(loaded, write):
    row = {"turns": QUESTION.turns, "references": ["", "", "R3"], "system": "Sys", "rubric": "Rub"}
    benchmark = loaded(write("own/q.jsonl", [row]))
    (question,) = benchmark.questions
    request = judge_request(
        benchmark, question, ["a1", "a2", "a3"], ["b1", "b2", "b3"], max_tokens=9
    )
    system, text = (message["content"] for message in request.messages)
    assert system.startswith("pair-math-v1-multi-turn:")
    order = ["Sys", "one?", "a1", "b1", "question_1=<two?>", "answer_a_2=<a3>", "answer_b_2=<b3>"]
    places = [text.index(part) for part in [*order, "ref_answer_2=<R3>", "\nRub\n"]]
    assert places == sorted(places)
    first = judge_request(benchmark, question, ["a1"], max_tokens=9)
    assert first.messages[0]["content"].startswith("single-v1:")


@pytest.mark.parametrize(("pairwise", "start"), [(False, "Rating: [["), (True, "[[")])
def test_asking_again_continues_the_conversation(loaded, pairwise, start):
    request = judge_request(loaded(), QUESTION, ["x"], max_tokens=9)
    again = MODES["pairwise" if pairwise else "single"].request_again(request, Reply(""))
    assert again.messages[:2] == request.messages
    assert [m["role"] for m in again.messages[2:] if m["content"]] == ["assistant", "user"]
    assert again.frame == (start, "]]")


@pytest.mark.parametrize(
    ("file", "count"),
    [
        ("mamba/model_judgment/gpt-4_single.jsonl", 960),
        ("stefanstud/model_judgment/gpt-4_single.jsonl", 160),
        ("stefanstud/model_judgment/gpt-4_pair.jsonl", 150),
        ("dreaming-panda/model_judgment/gpt-4_single.jsonl", 160),
        ("dreaming-panda/model_judgment/gpt-4_single-origin.jsonl", 330),
        ("qwen-judge/model_judgment/Qwen-1_8B-Chat_single.jsonl", 160),
    ],
)
def test_prompts_equal_fastchats_byte_for_byte(data, file, count):
    benchmark = load(data_dir=data)
    questions = {int(question.id): question for question in benchmark.questions}
    systems = {p["name"]: p["system_prompt"] for p in rows(data / "mt_bench/judge_prompts.jsonl")}
    path = data / "judged" / file
    answers = {
        (answer_file.stem, row["question_id"]): row["choices"][0]["turns"]
        for answer_file in path.parents[1].glob("model_answer/*")
        for row in rows(answer_file)
    }
    games = {
        "user_prompt": ["model"],
        "g1_user_prompt": ["model_1", "model_2"],
        "g2_user_prompt": ["model_2", "model_1"],
    }
    compared = 0
    for row in rows(path):
        for key in games.keys() & row.keys():
            texts = [answers[row[side], row["question_id"]][: row["turn"]] for side in games[key]]
            request = judge_request(benchmark, questions[row["question_id"]], *texts, max_tokens=9)
            assert [m["content"] for m in request.messages] == [systems[row["judge"][1]], row[key]]
            assert request.temperature == 0
            compared += 1
    assert compared == count
