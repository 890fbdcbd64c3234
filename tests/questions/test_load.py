import json

import pytest

from mtbench.grading.loading import for_grading
from mtbench.grading.modes import MODES
from mtbench.questions.load import (
    QuestionSettings,
    needing_references,
    reference_model,
    with_references,
)
from mtbench_backends.activity import Activity
from mtbench_backends.errors import UsageError
from tests.questions.conftest import load, settings_of


def regrade(stored, mode="single", **settings):
    graded = for_grading(stored, MODES[mode], settings_of(**settings), activity := Activity())
    assert not activity.notices
    return graded


def references(benchmark):
    return {q.id: q.references for q in benchmark.questions if q.references}


def official_rows(standard):
    return [json.loads(line) for line in (standard / "mt_bench/question.jsonl").open()]


def test_the_defaults_are_the_official_protocol(loaded):
    benchmark = loaded()
    assert (benchmark.departures, benchmark.unreferenced, len(benchmark.prompts)) == ([], 0, 8)
    referenced = {q.category for q in benchmark.questions if q.references}
    assert referenced == {"math", "reasoning", "coding"}
    assert references(benchmark)["81"] == ["official 1", "official 2"]


def test_a_windows_copy_of_the_official_file_is_still_official(loaded, standard, write):
    text = (standard / "mt_bench/question.jsonl").read_text().replace("\n", "\r\n")
    assert loaded(write("own/q.jsonl", text.encode("utf-8-sig"))) == loaded()


def test_limits_spread_over_the_categories_and_nest(loaded):
    chosen = [{q.id: q.category for q in loaded(limit=n).questions} for n in (3, 8, 11, 99)]
    assert [len(some) for some in chosen] == [3, 8, 11, 24]
    assert len(set(chosen[1].values())) == 8
    assert chosen[0].keys() < chosen[1].keys() < chosen[2].keys()
    assert loaded(limit=8).departures == ["questions: MT-Bench, 8 of 24"]
    with pytest.raises(UsageError, match="at least 1"):
        loaded(limit=0)


def test_held_out_questions_run_only_when_asked_for(loaded, write):
    path = write("own/q.csv", "id,question,held out\n1,A,\n2,B,x\n")
    assert [q.id for q in loaded(path).questions] == ["1"]
    assert [q.id for q in loaded(path, held_out=True).questions] == ["2"]
    with pytest.raises(UsageError, match="no question as held out"):
        loaded(held_out=True)


def test_references_are_chosen_apart_from_the_judge(loaded, write):
    file = write("refs.csv", "id;reference;reference 2\n81;mine;\n")
    assert references(loaded(references=file)) == {"81": ["mine", ""]}
    assert loaded(references=file).unreferenced == 8
    assert references(loaded(references="none")) == {}
    choices = ["official", "NVIDIA", "none", str(file), "typo.jsonl", "openai:gpt-4.1"]
    models = [reference_model(QuestionSettings(references=choice)) for choice in choices]
    assert models == [None] * 5 + ["openai:gpt-4.1"]


def test_other_references_are_named_and_change_what_the_judge_sees(loaded, standard):
    corrected = regrade(loaded(), references="nvidia", data_dir=standard)
    assert references(corrected)["81"] == ["corrected 1", "corrected 2"]
    assert corrected.departures == ["references: NVIDIA's corrected"]
    assert corrected == loaded(references="nvidia")
    assert regrade(corrected, data_dir=standard / "empty") == corrected


@pytest.mark.parametrize("place", ["own/q.jsonl", "standard/mt_bench/edited.jsonl"])
def test_an_official_reference_serves_only_the_official_text(loaded, standard, write, place):
    edited, renumbered, _, extraction = official_rows(standard)[:4]
    edited["turns"][1] = "Reworded?"
    renumbered |= {"question_id": "mine", "reference": []}
    benchmark = loaded(write(place, [edited, renumbered, extraction]))
    assert references(benchmark) == {"mine": ["official 1", "official 2"]}
    assert benchmark.unreferenced == 1


def test_references_for_other_questions_are_refused(loaded, write):
    with pytest.raises(UsageError, match="no reference for any of these questions"):
        loaded(references=write("refs.jsonl", [{"question_id": 1, "reference": ["x"]}]))


def test_files_beside_the_questions_are_found(loaded, write):
    answers = [{"question_id": 1, "choices": [{"turns": ["R", "$ERROR$"]}]}]
    write("own/reference_answer/any.jsonl", answers)
    write(
        "own/judge_prompts.jsonl", [{"name": "single-v1", "prompt_template": "{{{answer}}} [[n]]"}]
    )
    path = write("own/question.jsonl", [{"question_id": 1, "turns": ["A", "B"]}])
    benchmark = loaded(path)
    assert references(benchmark) == {"1": ["R", ""]}
    assert benchmark.prompts["single-v1"].template == "{{{answer}}} [[n]]"
    assert benchmark.names["prompts"] == "own/judge_prompts.jsonl (single-v1), else official"
    write("own/reference_answer/other.jsonl", answers)
    with pytest.raises(UsageError, match="choose one with --references"):
        loaded(path)


def test_references_in_a_folder_for_each_model_are_found(loaded, write):
    for model in "claude", "gpt-4", ".ipynb_checkpoints":
        rows = [{"question_id": 1, "choices": [{"turns": [f"By {model}"]}]}]
        write(f"own/reference_answer/{model}/results.jsonl", rows)
    path = write("own/question.jsonl", [{"question_id": 1, "turns": ["A"]}])
    benchmark = loaded(path)
    assert references(benchmark) == {"1": ["By gpt-4"]}
    assert benchmark.names["references"] == "own/reference_answer/gpt-4/results.jsonl"
    folder = path.with_name("reference_answer")
    (folder / "gpt-4").rename(folder / "gemini")
    with pytest.raises(UsageError, match=r"claude/results\.jsonl, gemini/results\.jsonl; choose"):
        loaded(path)


def test_references_in_files_and_in_folders_are_chosen_among_alike(loaded, write):
    for name in "llama", "gpt-4/results":
        rows = [{"question_id": 1, "choices": [{"turns": [f"By {name}"]}]}]
        write(f"own/reference_answer/{name}.jsonl", rows)
    path = write("own/question.jsonl", [{"question_id": 1, "turns": ["A"]}])
    assert references(loaded(path)) == {"1": ["By gpt-4/results"]}
    folder = path.with_name("reference_answer")
    (folder / "gpt-4").rename(folder / "gemini")
    with pytest.raises(UsageError, match=r"llama\.jsonl, gemini/results\.jsonl; choose"):
        loaded(path)


def test_a_model_writes_the_references_that_the_judge_would_use(loaded, write):
    benchmark = loaded(references="openai:writer")
    needing = needing_references(benchmark)
    assert {q.category for q in needing} == {"math", "reasoning", "coding"}
    done = with_references(benchmark, {q.id: ["1", "2"] for q in needing[1:]}, "writer")
    assert (done.unreferenced, done.departures) == (1, ["references: written by writer"])
    own = loaded(write("own/q.csv", "question\nA\n"), references="openai:writer")
    assert needing_references(own) == own.questions


def test_own_questions_need_no_download_until_there_is_a_judge(standard, write, loaded):
    path = write("own/q.csv", "question,category,exact,reference\nA,math,4,four\n")
    unjudged = load(path, mode=None, data_dir=standard / "empty")
    assert regrade(unjudged, data_dir=standard) == loaded(path)
    assert loaded(path).names["references"] == "the questions' own"


@pytest.mark.parametrize(
    ("name", "template", "message"),
    [
        ("mine", "{answer}", "name must be one of"),
        ("single-v1", "{question}", "lacks {answer}"),
        ("single-v1", '{answer} as {"score": 1}', "write {{ and }}"),
        ("single-v1", "{answer} {", "unmatched brace"),
        ("single-v1", "{answer} {ref_answer_1}", "but not {ref_answer_1}"),
        ("single-v1", "{answer} {answer.__class__}", "but not"),
        ("single-v1", "Rate {answer} on a scale of 1 to 100.", "ratings run from 1 to 10"),
        ("single-v1", "Rate {answer} from 1 to 5, as [[n]].", 'as "scale": [1, 5]'),
        ("single-v1", "Say of {answer}: <score>7</score>", "as in Rating: [[5]]"),
        ("pair-v2", "{answer_a} or {answer_b}? Say 1 or 2.", "as in [[A]] or [[B]]"),
        ("five-way", "{answer_a} or {answer_b}? [[A]] or [[B]]", "as in [[A>B]] or [[B>A]]"),
        ("five-way", "{ANSWER_A}: [[A>B]] or [[B>A]]", "lacks {answer_b}"),
        ("preference", "{answer_a} or {answer_b}? I'm asking for A or B", "the letter m or M"),
    ],
)
def test_a_faulty_prompt_is_refused_before_any_call(loaded, write, name, template, message):
    with pytest.raises(UsageError, match=r"p\.jsonl:1: ") as raised:
        file = write("p.jsonl", [{"name": name, "prompt_template": template}])
        loaded(judge_prompts=file, mode=name if name in MODES else "pairwise")
    assert message in str(raised.value)


def test_a_neighbouring_file_may_hold_prompts_of_other_names(loaded, standard, write):
    path = write("own/question.jsonl", [{"question_id": 1, "turns": ["A"]}])
    theirs = [{"name": "single-v1-ja", "prompt_template": "{kotae}"}, {"name": "safety"}]
    write("own/judge_prompts.jsonl", theirs)
    assert (loaded(path).prompts, loaded(path).names["prompts"]) == (loaded().prompts, "official")
    rows = [json.loads(line) for line in (standard / "judge_prompts.jsonl").open()]
    rows[0]["system_prompt"] += ", in Finnish"
    file = write("own/judge_prompts.jsonl", theirs + rows)
    assert loaded(path).prompts == loaded(judge_prompts=file).prompts != loaded().prompts
    assert loaded(path).names["prompts"] == "own/judge_prompts.jsonl"


def test_a_benchmark_holds_only_its_modes_prompts(loaded, standard, write):
    template = "{QUESTION} {ANSWER_A} {ANSWER_B} [[A>B]] [[B>A]]"
    write("own/judge_prompts.jsonl", [{"name": "five-way", "prompt_template": template}])
    path = write("own/q.csv", "question,reference\nA,R\n")
    games = load(path, mode="five-way", data_dir=standard / "empty")
    assert list(games.prompts) == ["five-way"]
    assert games.names["references"] == "the questions' own"
    assert regrade(games, data_dir=standard).prompts == loaded(path).prompts == loaded().prompts
    assert regrade(games, data_dir=standard).names["prompts"] == "official"
    assert regrade(games, "one-token").prompts == {}
    with pytest.raises(UsageError, match="no prompt for this mode, which takes five-way"):
        regrade(games, "five-way", judge_prompts=standard / "judge_prompts.jsonl")
    with pytest.raises(UsageError, match="takes no --judge-prompts"):
        regrade(games, "one-token", judge_prompts=standard / "judge_prompts.jsonl")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_preference_prompt_may_be_in_alpaca_evals_form(loaded, write, encoding):
    text = "<|im_start|>system\r\nJudge.\r\n<|im_end|>\r\n<|im_start|>user\r\n"
    text += '{ "q": {instruction} } m: {output_1} M: {output_2}\r\n<|im_end|>\r\n'
    benchmark = loaded(mode="preference", judge_prompts=write("mine.txt", text.encode(encoding)))
    prompt = benchmark.prompts["preference"]
    assert prompt.system == "Judge."
    assert prompt.template.format(question=1, answer_a=2, answer_b=3) == '{ "q": 1 } m: 2 M: 3'


def test_alpaca_evals_files_are_questions_too(data, write):
    benchmark = load(data / "alpaca_eval/annotations.json", data_dir=data)
    assert len(benchmark.questions) == 40
    assert "not an AlpacaEval score" in benchmark.names["questions"]
    rows = [{"instruction": "Sum", "input": "1, 2", "output": "3", "dataset": "sums"}]
    (question,) = load(write("own.json", json.dumps(rows)), data_dir=data).questions
    assert (question.turns, question.category) == (["Sum\n\n1, 2"], "sums")


@pytest.mark.parametrize(
    ("name", "count", "referenced", "unreferenced", "prompts"),
    [
        ("mt_bench", 80, 30, 0, "official"),
        ("questions/corrected_inflection", 80, 26, 4, "official"),
        ("questions/german", 80, 30, 0, "german/judge_prompts.jsonl"),
        ("questions/japanese", 80, 30, 0, "official"),
        ("questions/rakuda", 40, 0, 0, "official"),
        ("questions/vicuna_bench", 80, 10, 0, "official"),
        ("arena_hard/v0.1", 500, 0, 0, "official"),
        ("arena_hard/v2.0", 750, 0, 0, "official"),
    ],
)
def test_public_sets_load_as_they_are(data, name, count, referenced, unreferenced, prompts):
    benchmark = load(data / name / "question.jsonl", data_dir=data)
    assert (len(benchmark.questions), len(references(benchmark))) == (count, referenced)
    assert (benchmark.unreferenced, benchmark.names["prompts"]) == (unreferenced, prompts)
    assert bool(benchmark.departures) == (name != "mt_bench")
    assert ("not an Arena-Hard score" in benchmark.names["questions"]) == ("arena" in name)
