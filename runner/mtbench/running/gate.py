"""The gate: two models answer, and play each other until the result is clear either way."""

import dataclasses
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec.structs import asdict, replace

from mtbench.folder.results import Result
from mtbench.folder.rows import Grading, Night, Plan, label_target
from mtbench.folder.select import result_of
from mtbench.folder.sides import alike, refuse_one_answer
from mtbench.folder.store import RunFolder
from mtbench.grading.benchmarks import for_grading
from mtbench.grading.mode import Mode, Shown
from mtbench.grading.modes import MODES
from mtbench.questions.types import Benchmark, Question
from mtbench.running.context import Setup, all_of
from mtbench.running.controls import check_controls
from mtbench.running.forecast import GateForecast, forecast
from mtbench.running.freshness import record_end, record_start
from mtbench.running.judging import ToJudge, hear, shown
from mtbench.running.lineup import Lineup
from mtbench.running.models import Judge
from mtbench.running.session import Session
from mtbench.settings import GateSettings
from mtbench.statistics import comparable, sequential
from mtbench.statistics.controls import Controls, counted_controls
from mtbench.statistics.decision import Decision, decide, goes_on
from mtbench.statistics.gate import Fall, Reason
from mtbench.words import date_of, some_of
from mtbench_backends.errors import CALL_ERRORS, Error, Pending, Refused, Status, UsageError
from mtbench_backends.model.contract import LogprobsCheck
from mtbench_backends.store.jsonl import FORMAT, digest

ONE_TOKEN, EXPLAINED = MODES["one-token"], MODES["pairwise"]


def as_a_run(settings: GateSettings) -> GateSettings:
    """With its first model as the baseline. That one may also be a label in the run folder."""
    baseline, candidate = settings.models
    stored = False
    if isinstance(baseline, str) and baseline not in settings.model and not Path(baseline).exists():
        with RunFolder(Path(settings.out)) as folder:
            plans = folder.plans.get(baseline.partition("~")[0])
        stored = bool(plans and plans[-1].origin.source != baseline)  # A hub id is its own label.
    models = [candidate] if stored else [baseline, candidate]
    return dataclasses.replace(settings, models=models, baseline=baseline)


class Gate:
    """It is also the rule for its own rounds."""

    def __init__(self, settings: GateSettings, session: Session) -> None:
        self._settings, self._session, self._run = settings, session, session.run
        self.mode, self._slow_judge = ONE_TOKEN, False
        self._labels: list[str] = []  # The baseline's, and the candidate's.
        self._rounds: list[list[str]] = []
        self._done = 0
        self._grading: Grading | None = None

    async def decide(self) -> Decision:
        session, run = self._session, self._run
        async with session.opened() as lineup:
            judge = await self.play(lineup)
            try:
                decision = self._decision()
            except Error as error:
                if not isinstance(error, Pending):
                    self._record_night(judge, error.status)
                raise
            self._record_night(judge, decision.status, decision)
            if not decision.passed:
                decision = await self._explained(decision, judge)
        return replace(decision, notices=run.activity.notices, spending=session.spending())

    async def play(self, lineup: Lineup) -> Judge:
        session, (benchmark,) = self._session, self._session.benchmarks
        judge, self.mode = await self._judge_and_mode(lineup)
        self._slow_judge = lineup.take(judge).model.deferred
        candidates = await session.gather(lineup, {benchmark: self.mode})
        self._labels = candidates.labels
        if len(self._labels) != 2:
            raise UsageError(f"the gate takes two models, not {some_of(self._labels, 4)}")
        self._rounds = self._rounds_of(session.run.asked[0], "")  # Refuses too few questions now.
        record_start(self._run, self._settings)
        setups = {inputs: self._set_up(setup) for inputs, setup in candidates.setups.items()}
        await session.answer_and_judge(candidates, setups, {judge: self})
        if not self._run.problems and self._gives_no_letters():
            await self._play_explained(judge, setups)
        return judge

    def _set_up(self, setup: Setup) -> Setup:
        # New attempts in batches would hold up each later round, by a day.
        once = self._slow_judge or self._may_explain_instead()
        controls = not self._settings.no_controls
        return replace(setup, mode=self.mode, gated=True, controls=controls, once=once)

    def _may_explain_instead(self) -> bool:
        return self.mode is ONE_TOKEN and not self._settings.mode

    def _gives_no_letters(self) -> bool:
        """Whether games show what the check could not: that one-token verdicts will not decide."""
        if not (self._grading and self._may_explain_instead()):
            return False
        if (controls := self._controls()) and not controls.passed:
            return controls.unreadable > max(0, controls.games - controls.needed)
        states = [row.state for row in self._run.folder.verdicts_of(self._grading).values()]
        return states.count("unparsed") > self._settings.allow_missing or {*states} == {"refused"}

    async def _play_explained(self, judge: Judge, setups: dict[str, Setup]) -> None:
        run, self.mode = self._run, EXPLAINED
        run.activity.tell(
            f"{judge.label} does not always answer with a letter, so it explains each game."
        )
        setups = {
            inputs: self._set_up(replace(setup, benchmark=self._for_explaining(setup.benchmark)))
            for inputs, setup in setups.items()
        }
        await self._session.answer_and_judge(self._session.start_again(), setups, {judge: self})

    def _for_explaining(self, benchmark: Benchmark) -> Benchmark:
        return for_grading(benchmark, EXPLAINED, self._settings, self._run.activity.tell)

    def of(self, grading: Grading) -> list[list[str]]:
        # Seeded by the candidate, so that the same few questions do not decide every night.
        self._rounds = self._rounds_of(self._run.folder.benchmark(grading.inputs), grading.plan)
        self._grading, self._done = grading, len(self._rounds)
        return self._rounds

    def _rounds_of(self, benchmark: Benchmark, seed: str) -> list[list[str]]:
        questions = [(question.id, question.category) for question in benchmark.questions]
        return sequential.gate_rounds(questions, seed, few=self._slow_judge)

    def going_on(self, gradings: list[Grading], done: int) -> list[Grading]:
        if gradings and not self._needs_more(done):
            self._done = done
            return []
        return gradings

    def _needs_more(self, done: int) -> bool:
        """A run that cannot be decided is not worth more verdicts."""
        if self._run.problems or ((controls := self._controls()) and not controls.passed):
            return False
        if done and self._gives_no_letters():
            return False
        tolerance = self._settings.win_rate_tolerance
        return not done or goes_on(*self._results(), self._rounds, done, tolerance=tolerance)

    def _controls(self) -> Controls | None:
        verdicts = self._run.controls.get(self._grading.id) if self._grading else None
        return None if verdicts is None else counted_controls(verdicts, self.mode)

    async def _judge_and_mode(self, lineup: Lineup) -> tuple[Judge, Mode]:
        """One-token verdicts wherever the judge can give them, if need be with no reasoning."""
        named, tell = self._settings.mode, self._run.activity.tell
        (written,) = self._settings.judges
        if named == EXPLAINED.name or (self._settings.judge_prompts and not named):
            return await lineup.judge(written, [EXPLAINED]), EXPLAINED
        judge, check = await lineup.judge(written, [ONE_TOKEN, EXPLAINED]), _sample_game()
        try:
            await judge.model.check()
            if await judge.model.gives_logprobs(check):
                return judge, ONE_TOKEN
        except UsageError as error:
            raise judge.wrong(error) from error
        if not judge.table.effort and not judge.path:
            with suppress(UsageError, Refused):  # It cannot do without reasoning.
                terse = await lineup.judge(written, [ONE_TOKEN, EXPLAINED], effort="none")
                if await terse.model.gives_logprobs(check):
                    tell(f"{judge.label} is asked for no reasoning, since it then gives logprobs.")
                    return terse, ONE_TOKEN
        if named:
            raise judge.no_logprobs(ONE_TOKEN)
        tell(f"{judge.label} gives no letter with logprobs, so it explains each game.")
        return Judge(
            self._run.folder.journal, judge.model, judge.label, judge.table, [EXPLAINED], judge.path
        ), EXPLAINED

    def _plans(self) -> list[Plan]:
        by_label = {plan.label: plan for plan in self._run.plans}
        return [by_label[label] for label in self._labels if label in by_label]

    def _results(self) -> tuple[Result, Result]:
        """Tonight's, whatever else the folder holds."""
        ours = self._grading.id if self._grading else ""
        a, b = (result_of(self._run.folder, p, lambda g: g.id == ours) for p in self._plans())
        return a, b

    def _decision(self) -> Decision:
        if problems := self._run.problems:
            label, error = min(problems.items(), key=lambda problem: problem[1].status)
            raise type(error)(f"{label}: {error}")
        baseline, candidate = self._results()
        if alike(self._run.folder, baseline.plan, candidate.plan):
            raise UsageError(
                f"{baseline.label} and {candidate.label} are the same weights, so there is nothing "
                "to compare. Was the new checkpoint really loaded?"
            )
        comparable.check_answers(baseline, candidate)  # A broken baseline fails the controls too.
        refuse_one_answer(self._run.folder, baseline)
        if self._grading and (controls := self._controls()):
            check_controls(controls, self._grading.judge, baseline.label)
        decision = decide(
            baseline,
            candidate,
            self._rounds,
            self._done,
            tolerance=self._settings.win_rate_tolerance,
            allow_missing=self._settings.allow_missing,
            accept_longer=self._settings.accept_longer,
        )
        return replace(decision, controls=self._controls())

    def _record_night(self, judge: Judge, status: int, decision: Decision | None = None) -> None:
        (baseline, label), grading = self._labels, self._grading
        if status != Status.WORK_REMAINS and not self._run.problems:
            record_end(self._run, self._settings)
        plan = next((plan for plan in self._plans() if plan.label == label), None)
        if not plan:  # Its label is marked as failed.
            return
        night = Night(
            v=FORMAT,
            label=label,
            at=time.time(),
            benchmark=plan.benchmark,
            held_out=plan.held_out,
            plan=plan.id,
            identity=plan.identity,
            source=plan.origin.source,
            baseline=baseline,
            judge=judge.label,
            conditions=digest([grading.opponent, grading.protocol]) if grading else "",
            status=Status(status),
            win_rate=decision.win_rate.value if decision else None,
            interval=decision.win_rate.interval if decision else None,
        )
        # Running it again the same day is no new night, unless a run has failed in between.
        folder = self._run.folder
        mark = folder.standing(label_target(label, plan.benchmark))
        last = [old for old in folder.nights.get(label, [])[-1:] if not mark or mark.at < old.at]
        if not any(replace(night, at=old.at) == old and _same_day(old, night) for old in last):
            folder.add(night)

    async def _explained(self, decision: Decision, judge: Judge) -> Decision:
        """Games that were explained already come from the journal."""
        run, grading = self._run, self._grading
        assert grading
        stored = run.folder.benchmark(grading.inputs)
        questions = {question.id: question for question in stored.questions}
        cap = self._settings.judge_max_tokens or EXPLAINED.max_tokens

        async def explained(fall: Fall) -> Fall:
            item = ToJudge(grading, questions[fall.question], fall.turn, fall.sample)
            # With the baseline as Assistant A and the candidate as B, as the report calls them.
            orders = EXPLAINED.orders(replace(shown(run.folder, item), benchmark=benchmark))
            fall = replace(fall, text=item.question.turns[fall.turn - 1])
            if not orders:
                return fall
            heard = await hear(judge, EXPLAINED, orders[1], item, cap)
            outcomes = {0.0: "lost", 0.5: "tied", 1.0: "won", None: "no verdict"}
            outcome = outcomes[heard.reading.value if heard.reading else None]
            return replace(fall, reasons=[Reason("b", outcome, heard.calls[0].reply.answer)])

        try:
            benchmark = self._for_explaining(stored)
            falls = await all_of(map(explained, decision.falls))
            await judge.model.finish()
        except CALL_ERRORS as error:  # The decision stands without them.
            return replace(decision, advice=[*decision.advice, f"No reasons are shown: {error}"])
        return replace(decision, falls=falls)


def _sample_game() -> LogprobsCheck:
    """A judge that opens with "Okay" or "**" has logprobs too, but not those of a verdict."""
    question = Question(id="", category="", turns=["What is 2 plus 3?"], temperature=0.0)
    benchmark = Benchmark(questions=[], prompts={}, names={}, departures=[])
    order, _ = ONE_TOKEN.orders(Shown(benchmark, question, ["It is 5."], ["It is 8."]))
    request = ONE_TOKEN.request(order, question, ONE_TOKEN.max_tokens)
    return LogprobsCheck(request, lambda reply: ONE_TOKEN.read(reply) is not None)


def _same_day(one: Night, other: Night) -> bool:
    return date_of(one.at)[:10] == date_of(other.at)[:10]


async def forecast_of(settings: GateSettings, tell: Callable[[str], None]) -> GateForecast:
    found: dict[str, Any] = {}

    async def rehearse(session: Session) -> None:
        gate = Gate(settings, session)
        async with session.opened() as lineup:
            await gate.play(lineup)
        questions = len(session.run.asked[0].questions)
        detectable = sequential.catchable_drop(questions)
        found.update(mode=gate.mode.name, questions=questions, detectable=detectable)

    return GateForecast(**asdict(await forecast(settings, tell, rehearse)), **found)
