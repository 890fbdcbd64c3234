"""Who meets whom before one judge, when an item is ready, and when to stop."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple, Protocol

from mtbench.folder.records import add_grading
from mtbench.folder.rows import Answer, Grading, Plan
from mtbench.questions.types import Question
from mtbench.running.context import Run, Setup
from mtbench.running.controls import control_games, control_questions
from mtbench.running.judging import ToJudge
from mtbench.running.models import Candidate, Judge


class Rounds(Protocol):
    """A rule that has questions judged a round at a time, and stops judging what is decided."""

    def of(self, grading: Grading) -> list[list[str]]:
        """The questions' ids in each round."""

    def going_on(self, gradings: list[Grading], done: int) -> list[Grading]:
        """Those that need another round, after `done` of them. 0 follows any control games."""


class _Meeting(NamedTuple):
    grading: Grading
    plan: Plan
    opponent: Plan | None
    priority: int


class Schedule:
    def __init__(
        self, run: Run, judge: Judge, setups: Mapping[str, Setup], rounds: Rounds | None = None
    ) -> None:
        """Each plan is graded by the one of `setups` that stands under its `inputs`."""
        self.judge = judge
        self.gradings: list[Grading] = []
        self.dropped: set[str] = set()  # Ids of gradings.
        self._run, self._setups, self._rounds = run, setups, rounds
        self._players: dict[str, list[Plan]] = defaultdict(list)  # By benchmark.
        # These two are by a plan's id.
        self._meetings: dict[str, list[_Meeting]] = defaultdict(list)
        self._answered: dict[str, set[tuple[str, int, int]]] = defaultdict(set)
        self._questions = {
            inputs: {question.id: question for question in setup.benchmark.questions}
            for inputs, setup in setups.items()
        }
        self._round_of: dict[str, dict[str, int]] = {}  # By grading, and then by question.
        self._judged: Counter[str] = Counter()  # By grading.
        self._held: dict[int, list[ToJudge]] = defaultdict(list)
        # A judge that answers hours later had better get everything at once.
        # And one on our GPUs must not hold them while a candidate takes that long.
        deferred = judge.model.deferred or any(
            isinstance(each, Candidate) and each.model.deferred for each in run.models
        )
        self._deferred = deferred and not run.settings.watch
        self._has_controls = any(setup.controls for setup in setups.values())
        self._first_round_waits = self._deferred or self._has_controls
        # Until they are sent: whose control games they are, and the questions to choose from.
        self._controls: tuple[Grading, list[Question]] | None = None

    def enter(self, plan: Plan) -> list[ToJudge]:
        """Add a plan's meetings. Some items are ready if it has answered by another name."""
        earlier, ready = self._players[plan.benchmark], list[ToJudge]()
        for first, second in self.meetings(plan, earlier):
            if (meeting := self._meet(first, second)) and self._answered[plan.id]:
                for item in self._answered[first.id]:
                    ready += self._if_ready(meeting, *item)
        earlier.append(plan)
        return ready

    def meetings(self, plan: Plan, earlier: list[Plan]) -> list[tuple[Plan, Plan | None]]:
        """What a newcomer adds to the judge's work: itself alone, or its games."""
        setup, all_pairs = self._setups[plan.inputs], self._run.settings.all_pairs
        if setup.mode.players == 1:
            return [(plan, None)]
        games = [
            # In a fixed order, whichever came first: a resume must find the same grading.
            sorted([plan, other], key=lambda each: (each.label == setup.baseline, each.label))
            for other in earlier
            if (all_pairs or setup.baseline in (plan.label, other.label))
            # Equal weights are one player, and so is a label that --watch saw saved again.
            and other.label != plan.label
            and other.player != plan.player
        ]
        return [(first, second) for first, second in games]

    def ready_after(self, plan: Plan, answer: Answer) -> list[ToJudge]:
        """The items that lacked only this answer, except those of later rounds."""
        question, turn, sample = item = answer.item
        if item in self._answered[plan.id]:  # Under the other name of the same weights.
            return []
        self._answered[plan.id].add(item)
        ready: list[ToJudge] = []
        for meeting in self._meetings[plan.id]:
            # An opponent with one sample, such as a stock baseline, meets every sample with it.
            for each in range(sample, meeting.plan.samples, plan.samples):
                ready += self._if_ready(meeting, question, turn, each)
        return ready

    def completed_by(self, item: ToJudge) -> bool:
        """Call once for each item that has been judged."""
        self._judged[item.grading.id] += 1
        return self._judged[item.grading.id] == item.grading.expected

    def ready_controls(self) -> list[ToJudge]:
        """The control games, once the baseline has answered. No other game is sent before them."""
        if not self._controls or self._deferred:
            return []
        grading, questions = self._controls
        answered = self._answered[grading.opponent]
        return self._take_controls() if all((q.id, 1, 0) in answered for q in questions) else []

    def ready_after_controls(self) -> list[ToJudge]:
        assert self._rounds
        self._first_round_waits = not self._rounds.going_on(self.gradings, 0)
        return [] if self._first_round_waits else self._held.pop(0, [])

    def later_rounds(self) -> Iterator[list[ToJudge]]:
        """Call when every answer is in, and judge each round before taking the next."""
        controls, playing = self._take_controls(), self.gradings
        if controls and not self._deferred:  # In a batch, the first round travels with them.
            yield controls
            controls = []
        for done in range(max(self._held, default=0) + 1):
            if self._rounds and (done or (self._has_controls and not controls)):
                if self.judge.label in self._run.problems:  # No rule can decide on a broken round.
                    return
                playing = self._rounds.going_on(playing, done)
            ids, held = {grading.id for grading in playing}, self._held.pop(done, [])
            self.dropped |= {item.grading.id for item in held} - ids
            items = [item for item in held if item.grading.id in ids]
            self._run.progress.judgments_expected -= len(held) - len(items)
            yield items if done else controls + items

    def _take_controls(self) -> list[ToJudge]:
        waiting, self._controls = self._controls, None
        games = control_games(self._run.folder, self.judge, *waiting) if waiting else []
        self._run.progress.judgments_expected += len(games)
        self.judge.model.expect(2 * len(games))
        return games

    def _meet(self, plan: Plan, opponent: Plan | None) -> _Meeting | None:
        run, judge, setup = self._run, self.judge, self._setups[plan.inputs]
        grading = add_grading(
            run.folder,
            setup.benchmark,
            plan,
            judge.label,
            judge.identity,
            mode=setup.mode,
            opponent=opponent,
            is_baseline=bool(opponent and opponent.label == setup.baseline),
            settings=judge.settings,
            max_tokens=self._token_limit(plan, setup),
            samples=run.settings.judge_samples,
            system=_shared_system(plan, opponent) if setup.gated else "",
        )
        if any(meeting.grading.id == grading.id for meeting in self._meetings[plan.id]):
            return None
        meeting = _Meeting(grading, plan, opponent, len(self.gradings))
        self.gradings.append(grading)
        for side in filter(None, (plan, opponent)):
            self._meetings[side.id].append(meeting)
        rounds = self._rounds.of(grading) if self._rounds else []
        self._round_of[grading.id] = {id: n for n, ids in enumerate(rounds) for id in ids}
        if setup.controls:
            self._controls = grading, control_questions(setup.benchmark, grading, judge)
            run.controls[grading.id] = []
        run.progress.judgments_expected += grading.expected
        done = sum(row.state == "scored" for row in run.folder.verdicts_of(grading).values())
        judge.model.expect((grading.expected - done) * setup.mode.players)
        return meeting

    def _token_limit(self, plan: Plan, setup: Setup) -> int | None:
        limit = self._run.settings.judge_max_tokens
        if not (setup.gated and setup.mode.logprobs):
            return limit
        # 0.2.0 put it on one-token verdicts too, and those are paid for.
        stored = [grading.protocol for grading in self._run.folder.gradings[plan.id]]
        used = [each["judge_max_tokens"] for each in stored if each["mode"] == setup.mode.name]
        return limit if str(limit) in used else None

    def _if_ready(self, meeting: _Meeting, id: str, turn: int, sample: int) -> Iterator[ToJudge]:
        grading, plan, opponent, priority = meeting
        if (id, turn, sample) not in self._answered[plan.id] or (
            opponent and (id, turn, sample % opponent.samples) not in self._answered[opponent.id]
        ):
            return
        number = self._round_of[grading.id].get(id, 0)
        question, once = self._questions[plan.inputs][id], self._setups[plan.inputs].once
        for repeat in range(self._run.settings.judge_samples):
            item = ToJudge(grading, question, turn, sample, repeat, priority, once=once)
            if number or self._first_round_waits:
                self._held[number].append(item)
            else:
                yield item


def _shared_system(plan: Plan, opponent: Plan | None) -> str:
    """One that only one side had is a part of that model, and no part of the task."""
    system = plan.settings.get("system", "")
    return str(system) if opponent and opponent.settings.get("system") == system else ""
