"""The gate's judge, and whether it plays one-token games or explained ones, or decides criteria."""

from contextlib import suppress

from mtbench.grading.mode import Mode, TurnToGrade
from mtbench.grading.modes import MODES
from mtbench.questions.benchmarks import BENCHMARKS
from mtbench.questions.types import Benchmark, Question
from mtbench.running.context import RunContext
from mtbench.running.model_factory import ModelFactory
from mtbench.running.models import Judge
from mtbench.settings import RunSettings
from mtbench_backends.errors import Refused, UsageError

ONE_TOKEN, PAIRWISE = MODES["one-token"], MODES["pairwise"]


def possible_modes(settings: RunSettings) -> list[Mode]:
    """Before the judge has been tried."""
    if settings.mode:
        return [MODES[settings.mode]]
    own = [MODES[BENCHMARKS[name].mode] for name in set(settings.benchmark)]
    if len(own) == 1 and own[0].by_criteria:
        return own
    return [PAIRWISE] if settings.judge_prompts else [ONE_TOKEN, PAIRWISE]


async def judge_and_mode(run: RunContext, factory: ModelFactory) -> tuple[Judge, Mode]:
    """One-token verdicts wherever the judge can give them, if need be with no reasoning."""
    named, activity = run.settings.mode, run.activity
    (argument,) = run.settings.judges
    if ONE_TOKEN not in (modes := possible_modes(run.settings)):
        return await factory.judge(argument, modes), modes[0]
    judge = await factory.judge(argument, [ONE_TOKEN, PAIRWISE])
    try:
        await judge.model.check()
        if await _gives_one_token_verdicts(judge):
            return judge, ONE_TOKEN
    except UsageError as error:
        raise judge.cannot_judge(error) from error
    if not judge.table.effort and not judge.path:
        with suppress(UsageError, Refused):  # It cannot do without reasoning.
            terse = await factory.judge(argument, [ONE_TOKEN, PAIRWISE], effort="none")
            if await _gives_one_token_verdicts(terse):
                activity.tell(
                    f"Reasoning is turned off for {judge.label}, since it returns logprobs only "
                    "without it."
                )
                return terse, ONE_TOKEN
    if named:
        raise judge.no_logprobs(ONE_TOKEN)
    activity.tell(
        f"{judge.label} does not return A or B with logprobs, so the gate uses written verdicts "
        "(--mode pairwise)."
    )
    return judge.without_logprobs(), PAIRWISE


async def _gives_one_token_verdicts(judge: Judge) -> bool:
    """It plays one game, since a judge that opens with "Okay" or "**" has logprobs too."""
    question = Question(id="", category="", turns=["What is 2 plus 3?"], temperature=0.0)
    benchmark = Benchmark(questions=[], prompts={}, names={}, departures=[])
    game = TurnToGrade(benchmark, question, ["It is 5."], ["It is 8."])
    prompt, _ = ONE_TOKEN.judge_prompts(game)
    request = ONE_TOKEN.request(prompt, question, ONE_TOKEN.max_tokens)
    reply = await judge.model.try_logprobs(request)
    return reply if isinstance(reply, bool) else ONE_TOKEN.read(reply) is not None
