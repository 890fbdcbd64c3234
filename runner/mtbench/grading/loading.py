"""Loading a benchmark for a mode: its questions, with the prompts and references that it needs."""

from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from mtbench.grading.mode import Mode
from mtbench.grading.modes import MODES
from mtbench.grading.templates import prompt_name
from mtbench.questions import download, load
from mtbench.questions.benchmarks import BENCHMARKS, BenchmarkSpec
from mtbench.questions.download import DataFolder
from mtbench.questions.load import QuestionSettings
from mtbench.questions.pool import QuestionPool, read_questions
from mtbench.questions.prompt_rules import KINDS, slots_of
from mtbench.questions.reading import content_hash
from mtbench.questions.types import Benchmark, Question
from mtbench_backends.activity import Activity
from mtbench_backends.errors import UsageError

NO_LENGTH_CONTROL = "no length-controlled win rate, which needs the hub's df_gamed.csv"


def load_pool(
    spec: BenchmarkSpec,
    settings: QuestionSettings,
    activity: Activity,
    most: int | None = None,
    logged_replies: bool = False,
) -> QuestionPool:
    pool = load.pool_of(
        spec, settings, DataFolder(settings.data_dir, activity), most, logged_replies
    )
    for notice in pool.notices:
        activity.tell(notice)
    return pool


def load_benchmark(
    spec: BenchmarkSpec,
    mode: Mode | None,
    settings: QuestionSettings,
    activity: Activity,
    pool: QuestionPool | None = None,
) -> Benchmark:
    """Its questions, with the prompts and references of `mode`. None means that nobody judges.

    They are those of `pool`, if they have been read already.
    """
    data, pool = (
        DataFolder(settings.data_dir, activity),
        pool or load_pool(spec, settings, activity),
    )
    if mode is None and settings.questions:  # Without a judge, these need no download.
        return load.load_questions(spec, pool, settings, data, KINDS)
    mode = mode or MODES[spec.mode]
    benchmark = load.load_questions(spec, pool, settings, data, _prompts_of(mode, settings))
    return _ready_for_judge(benchmark, mode, settings, data)


def for_grading(
    stored: Benchmark, mode: Mode, settings: QuestionSettings, activity: Activity
) -> Benchmark:
    """The same questions, with the prompts and references of `mode`."""
    data = DataFolder(settings.data_dir, activity)
    benchmark = load.with_user_choices(stored, settings, data, _prompts_of(mode, settings))
    return _ready_for_judge(benchmark, mode, settings, data)


def baseline_file(
    spec: BenchmarkSpec, settings: QuestionSettings, activity: Activity, asked: Iterable[Question]
) -> Path | None:
    """The stock baseline's answers, if the benchmark has one and official questions are asked."""
    if not spec.baseline_answers:
        return None
    data = DataFolder(settings.data_dir, activity)
    if settings.questions:
        own, standard = (
            {(q.id, content_hash(q)) for q in questions}
            for questions in (asked, read_questions(data.fetch(spec.questions), spec.name)[0])
        )
        if not own <= standard:
            return None
    return data.fetch(spec.baseline_answers)


def refuse_ungradable(benchmark: Benchmark, mode: Mode) -> None:
    """Before anything is spent: each question must have what the mode and its prompts need."""
    for question in benchmark.questions:
        if mode.one_turn_only and len(question.turns) > 1:
            raise UsageError(
                f"the {mode.name} mode grades one-turn questions, and question {question.id} has "
                f"{len(question.turns)} turns; use --mode pairwise or single"
            )
        if not (turns := mode.turns_graded(question)):
            raise UsageError(
                f"the {mode.name} mode needs criteria for each question, and question "
                f'{question.id} of {benchmark.names["questions"]} has none; add a "criteria" column'
            )
        for turn in turns if mode.prompt_names else ():
            name = mode.prompt_names[0]
            if len(mode.prompt_names) > 1:
                name = prompt_name(question, turn, mode.players == 2)
            if name not in benchmark.prompts:
                raise UsageError(
                    f"{benchmark.names['prompts']} states its own scale or verdict, so it also "
                    f"needs a prompt named {name}, for turn {turn} of question {question.id}"
                )
            if not question.rubric and "rubric" in slots_of(benchmark.prompts[name].template):
                raise UsageError(
                    f"the prompt {name} has a {{rubric}}, and question {question.id} has none; add "
                    'a "rubric" column, or write one rubric for all into the prompt'
                )


def fetch_benchmark(spec: BenchmarkSpec, data_dir: str | None, activity: Activity) -> Path:
    """The folder of its files, after downloading all that a run by its own rules needs."""
    settings = QuestionSettings(data_dir=data_dir)
    if spec.notice:
        activity.tell(spec.notice)
    benchmark = load_benchmark(spec, None, settings, activity)
    baseline_file(spec, settings, activity, benchmark.questions)
    if spec.control == "length" and not benchmark.length_table:
        activity.tell(
            f"The Hugging Face Hub could not be reached, so there will be {NO_LENGTH_CONTROL}."
        )
    return download.data_folder(data_dir)


def _prompts_of(mode: Mode, settings: QuestionSettings) -> tuple[str, ...]:
    if settings.judge_prompts and not mode.prompt_names:
        raise UsageError(f"the {mode.name} mode has a fixed prompt, and takes no --judge-prompts")
    return mode.prompt_names


def _ready_for_judge(
    benchmark: Benchmark, mode: Mode, settings: QuestionSettings, data: DataFolder
) -> Benchmark:
    spec = BENCHMARKS[benchmark.name]
    benchmark = load.with_defaults(benchmark, data, mode.prompt_names)
    lacking = spec.control == "length" and not benchmark.length_table
    if lacking and mode.name == spec.mode and (path := download.length_table(settings.data_dir)):
        every, _ = read_questions(data.fetch(spec.questions), spec.name)
        table = load.read_length_table(path, [question.id for question in every])
        benchmark = replace(benchmark, length_table=table)
    return benchmark
