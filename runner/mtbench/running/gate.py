"""The gate: two models answer, and play each other until the result is clear either way."""

import time
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from mtbench.folder.comparing import refuse_one_answer, same_model_in
from mtbench.folder.rows import GateRun, Grading, label_target
from mtbench.grading.loading import for_grading
from mtbench.grading.mode import Mode, TurnToGrade
from mtbench.grading.modes import MODES
from mtbench.questions.types import Benchmark, Question
from mtbench.running.context import Run, all_of, raise_worst
from mtbench.running.freshness import record_end, record_start
from mtbench.running.judging import Item, ask_judge, turn_to_grade
from mtbench.running.loops import Outcome
from mtbench.running.model_factory import ModelFactory
from mtbench.running.models import Judge
from mtbench.running.participants import Participants
from mtbench.running.rounds import GateRule, JudgePass, gate_rounds
from mtbench.running.session import Session
from mtbench.settings import GateSettings
from mtbench.statistics.comparable import same_model_error
from mtbench.statistics.compare import Reason, WorseQuestion
from mtbench.statistics.decision import Decision, decide
from mtbench.words import iso_date, some_of
from mtbench_backends.errors import CALL_ERRORS, Error, Pending, Refused, Status, UsageError
from mtbench_backends.store.jsonl import FORMAT, digest

ONE_TOKEN, EXPLAINED = MODES["one-token"], MODES["pairwise"]


class PlayedGames(Struct, frozen=True):
    """What the gate has played, and by which rule."""

    mode: Mode
    questions: int
    rule: GateRule
    outcome: Outcome
    last_pass: JudgePass  # The last in which the two models met, or else an empty one.

    @property
    def grading(self) -> Grading | None:
        return next(iter(self.last_pass.gradings), None)


async def run_gate(session: Session) -> Decision:
    run = session.run
    async with session.opened():
        games = await play(session)
        try:
            decision = _decision_on(games)
        except Error as error:
            if not isinstance(error, Pending):
                _record(run, games, error.status)
            raise
        _record(run, games, decision.status, decision)
        if not decision.passed:
            decision = await _with_reasons(run, games, decision)
    return replace(decision, notices=run.activity.notices, spending=session.spending())


async def play(session: Session) -> PlayedGames:
    run, settings, (benchmark,) = session.run, session.run.settings, session.benchmarks
    assert isinstance(settings, GateSettings)
    judge, mode = await _judge_and_mode(run, session.factory)
    session.factory.use_judges([judge])
    slow_judge = judge.model.deferred
    participants = await session.prepare({benchmark: mode})
    labels, (asked,) = [each.label for each in participants.models], participants.benchmarks
    if len(labels) != 2:
        raise UsageError(f"the gate takes two models, not {some_of(labels, 4)}")
    gate_rounds(asked, "", slow_judge=slow_judge)  # Refuses too few questions before any answer.
    record_start(run, settings, session.factory.all_models)

    async def games_of(players: Participants, mode: Mode) -> PlayedGames:
        may_explain_instead = mode is ONE_TOKEN and not settings.mode
        rule = GateRule(run.folder, settings, labels, slow_judge, may_explain_instead)
        outcome = await session.answer_and_judge(_set_up(players, mode, rule), {judge: rule})
        met = [each for each in outcome.judged if each.gradings] or [JudgePass(judge, [], [])]
        return PlayedGames(mode, len(asked.questions), rule, outcome, met[-1])

    games = await games_of(participants, mode)
    if games.outcome.problems or not games.rule.needs_explained_games(games.last_pass):
        return games
    run.activity.tell(
        f"{judge.label} does not always answer with a letter, so it explains each game."
    )
    setups = {
        inputs: replace(setup, benchmark=_for_explaining(run, setup.benchmark))
        for inputs, setup in participants.setups.items()
    }
    return await games_of(Participants(games.outcome.plans, setups), EXPLAINED)


def _set_up(participants: Participants, mode: Mode, rule: GateRule) -> Participants:
    # New attempts in batches would hold up each later round by a day, and a judge that gives no
    # letter is better asked for explained games than asked again.
    one_attempt = rule.slow_judge or rule.may_explain_instead
    controls = not rule.settings.no_controls
    setups = {
        inputs: replace(setup, mode=mode, gated=True, controls=controls, one_attempt=one_attempt)
        for inputs, setup in participants.setups.items()
    }
    return replace(participants, setups=setups)


def _for_explaining(run: Run, benchmark: Benchmark) -> Benchmark:
    return for_grading(benchmark, EXPLAINED, run.settings, run.activity.tell)


async def _judge_and_mode(run: Run, factory: ModelFactory) -> tuple[Judge, Mode]:
    """One-token verdicts wherever the judge can give them, if need be with no reasoning."""
    named, tell = run.settings.mode, run.activity.tell
    (argument,) = run.settings.judges
    if named == EXPLAINED.name or (run.settings.judge_prompts and not named):
        return await factory.judge(argument, [EXPLAINED]), EXPLAINED
    judge = await factory.judge(argument, [ONE_TOKEN, EXPLAINED])
    try:
        await judge.model.check()
        if await _gives_one_token_verdicts(judge):
            return judge, ONE_TOKEN
    except UsageError as error:
        raise judge.wrong(error) from error
    if not judge.table.effort and not judge.path:
        with suppress(UsageError, Refused):  # It cannot do without reasoning.
            terse = await factory.judge(argument, [ONE_TOKEN, EXPLAINED], effort="none")
            if await _gives_one_token_verdicts(terse):
                tell(f"{judge.label} is asked for no reasoning, since it then gives logprobs.")
                return terse, ONE_TOKEN
    if named:
        raise judge.no_logprobs(ONE_TOKEN)
    tell(f"{judge.label} gives no letter with logprobs, so it explains each game.")
    return judge.for_modes([EXPLAINED]), EXPLAINED


async def _gives_one_token_verdicts(judge: Judge) -> bool:
    """It plays one game, since a judge that opens with "Okay" or "**" has logprobs too."""
    question = Question(id="", category="", turns=["What is 2 plus 3?"], temperature=0.0)
    benchmark = Benchmark(questions=[], prompts={}, names={}, departures=[])
    game = TurnToGrade(benchmark, question, ["It is 5."], ["It is 8."])
    prompt, _ = ONE_TOKEN.judge_prompts(game)
    request = ONE_TOKEN.request(prompt, question, ONE_TOKEN.max_tokens)
    reply = await judge.model.try_logprobs(request)
    return reply if isinstance(reply, bool) else ONE_TOKEN.read(reply) is not None


def _decision_on(games: PlayedGames) -> Decision:
    """Raises UsageError if the two cannot be compared, and Unavailable if they cannot be yet."""
    raise_worst(games.outcome.problems)
    rule, grading, played = games.rule, games.grading, games.last_pass
    baseline, candidate = rule.results(games.outcome.plans, grading)
    if same_model_in(rule.folder, baseline.plan, candidate.plan):
        raise same_model_error(baseline, candidate)
    refuse_one_answer(rule.folder, baseline)
    rounds = rule.rounds(grading) if grading else []
    return decide(
        baseline,
        candidate,
        rounds,
        len(rounds) if played.stopped_after is None else played.stopped_after,
        tolerance=rule.settings.win_rate_tolerance,
        allow_missing=rule.settings.allow_missing,
        accept_longer=rule.settings.accept_longer,
        controls=played.controls,
    )


def _record(run: Run, games: PlayedGames, status: int, decision: Decision | None = None) -> None:
    """Add this gate run to the candidate's history."""
    (baseline, label), grading, folder = games.rule.labels, games.grading, run.folder
    if status != Status.WORK_REMAINS and not games.outcome.problems:
        record_end(run, games.rule.settings)
    plan = {plan.label: plan for plan in games.outcome.plans}.get(label)
    if not plan:  # Its label is marked as failed.
        return
    row = GateRun(
        v=FORMAT,
        label=label,
        at=time.time(),
        benchmark=plan.benchmark,
        held_out=plan.held_out,
        plan=plan.id,
        identity=plan.identity,
        source=plan.origin.source,
        baseline=baseline,
        judge=games.last_pass.judge.label,
        conditions=digest([grading.opponent, grading.protocol]) if grading else "",
        status=Status(status),
        win_rate=decision.win_rate.value if decision else None,
        interval=decision.win_rate.interval if decision else None,
    )
    # Running it again the same day adds no row, unless a run has failed in between.
    mark = folder.latest_mark(label_target(label, plan.benchmark))
    last = [old for old in folder.gate_runs.get(label, [])[-1:] if not mark or mark.at < old.at]
    if not any(replace(row, at=old.at) == old and _same_day(old, row) for old in last):
        folder.add(row)


def _same_day(one: GateRun, other: GateRun) -> bool:
    return iso_date(one.at)[:10] == iso_date(other.at)[:10]


async def _with_reasons(run: Run, games: PlayedGames, decision: Decision) -> Decision:
    """The judge explains the worst games. Those that it has explained come from the journal."""
    grading, judge = games.grading, games.last_pass.judge
    assert grading
    stored = run.folder.benchmark(grading.inputs)
    questions = {question.id: question for question in stored.questions}
    max_tokens = run.settings.judge_max_tokens or EXPLAINED.max_tokens

    async def explained(worse: WorseQuestion) -> WorseQuestion:
        item = Item(grading, questions[worse.question], worse.turn, worse.sample)
        # With the baseline as Assistant A and the candidate as B, as the report calls them.
        prompts = EXPLAINED.judge_prompts(
            replace(turn_to_grade(run.folder, item), benchmark=benchmark)
        )
        worse = replace(worse, text=item.question.turns[worse.turn - 1])
        if not prompts:
            return worse
        judgment = await ask_judge(judge, EXPLAINED, prompts[1], item, max_tokens)
        outcomes = {0.0: "lost", 0.5: "tied", 1.0: "won", None: "no verdict"}
        outcome = outcomes[judgment.score.value if judgment.score else None]
        return replace(worse, reasons=[Reason("b", outcome, judgment.calls[0].reply.answer)])

    try:
        benchmark = _for_explaining(run, stored)
        falls = await all_of(map(explained, decision.falls))
        await judge.model.finish()
    except CALL_ERRORS as error:  # The decision stands without them.
        return replace(decision, advice=[*decision.advice, f"No reasons are shown: {error}"])
    return replace(decision, falls=falls)
