"""What the gate has said of each model: its weights with its own settings, under any label.

It is read from the whole folder, so that no choice of labels, benchmark or judge hides a failure.
"""

from collections import defaultdict
from itertools import product

from msgspec.structs import replace

from mtbench.folder.gate_runs import past_gates
from mtbench.folder.results import PastGate, Result
from mtbench.folder.rows import NOT_DECIDED, Plan, same_weights
from mtbench.folder.select import benchmarks_tried, failure_of, gated_labels
from mtbench.folder.store import RunFolder
from mtbench.questions.benchmarks import BENCHMARKS
from mtbench_backends.errors import Status
from mtbench_backends.store.jsonl import digest

_Model = tuple[str, str]  # A name of its weights, and a hash of its settings.


class Standing:
    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._by_model: dict[_Model, list[PastGate]] = defaultdict(list)
        self._failures: dict[tuple[_Model, ...], list[PastGate]] = {}
        self._last: dict[str, list[PastGate]] = defaultdict(list)  # By label.
        labels, last = {*folder.plans, *gated_labels(folder)}, []
        for benchmark, label, held_out in product(benchmarks_tried(folder), labels, (False, True)):
            gates = past_gates(folder, label, held_out, benchmark)
            last += gates[-1:]
            for gate in gates:
                for model in _gated_as(gate.candidate) if gate.candidate else ():
                    self._by_model[model].append(gate)
        for gate in last:
            if not (_label_moved_on(folder, gate) or self._is_undone(gate)):
                self._last[gate.run.label].append(gate)

    def failures(self, plan: Plan) -> list[PastGate]:
        """What stands against a model: each test's last failure, unless a pass has undone it."""
        if (names := _names(plan)) not in self._failures:
            self._failures[names] = _not_undone(self._runs_of(plan))
        return self._failures[names]

    def outcome(self, label: str, plan: Plan | None) -> str:
        """In a word, for a model under that label. It is empty if the gate has said nothing."""
        if plan and self.failures(plan):
            return "worse"
        # A run that never learnt its weights may have been of these.
        own = [
            self._limited_outcome(gate)
            for gate in self._last.get(label, ())
            if not gate.candidate or (plan and _is_of(gate, plan))
        ]
        if own or not plan:
            return next((word for word in own if word != "passed"), "passed" * bool(own))
        passes = [gate.run for gate in self._runs_of(plan) if gate.run.status == Status.DONE]
        return "passed" if any(not run.trial for run in passes) else "trial" * bool(passes)

    def with_outcomes(self, results: list[Result]) -> list[Result]:
        return [replace(r, gate=self.outcome(r.label, r.plan)) for r in results]

    def last_runs(self) -> list[PastGate]:
        """Each label's, on each benchmark's questions and on its held-out ones."""
        return [gate for gates in self._last.values() for gate in gates]

    def to_show(self, results: list[Result], last_runs: list[PastGate]) -> list[list[PastGate]]:
        """Those runs, and what stands against their models and these results; the latest first.

        Each has a row for each of its benchmarks.
        """
        labels: dict[int, list[str]] = defaultdict(list)
        found = {id(gate): gate for gate in last_runs}
        for result in results:
            for gate in self.failures(result.plan):
                found[id(gate)] = gate
                labels[id(gate)].append(result.label)
        for plan in filter(None, (gate.candidate for gate in last_runs)):
            found |= {id(gate): gate for gate in self.failures(plan)}
        runs: dict[tuple[float, str], list[PastGate]] = defaultdict(list)
        for gate in sorted(found.values(), key=_benchmark_order):
            # One that has not ended has no date that its benchmarks share.
            runs[0.0 if gate.run.cause == NOT_DECIDED else gate.run.at, gate.run.label].append(
                replace(
                    gate,
                    outdated=_outdated(self._folder, gate),
                    standing=self.outcome(gate.run.label, gate.candidate),
                    stands_against=list(dict.fromkeys(labels[id(gate)])),
                )
            )
        return sorted(runs.values(), key=lambda rows: (rows[0].run.at, rows[0].run.label))[::-1]

    def _runs_of(self, plan: Plan) -> list[PastGate]:
        """The oldest first."""
        found = {id(gate): gate for name in _names(plan) for gate in self._by_model.get(name, ())}
        return sorted(found.values(), key=lambda gate: gate.run.at)

    def _is_undone(self, gate: PastGate) -> bool:
        plan = gate.candidate
        return bool(gate.run.status == Status.WORSE and plan and not self.failures(plan))

    def _limited_outcome(self, gate: PastGate) -> str:
        if gate.run.status != Status.DONE:
            return gate.run.outcome
        return "outdated" if _outdated(self._folder, gate) else "trial" * gate.trial or "passed"


def _not_undone(gates: list[PastGate]) -> list[PastGate]:
    """A later pass of the same test undoes a failure, and any whole one undoes a failed trial.

    It may have a wider tolerance, which is how a user accepts a drop.
    """
    passed: set[tuple[object, ...]] = set()  # Later.
    failures: dict[tuple[object, ...], PastGate] = {}
    for gate in reversed(gates):
        run = gate.run
        test, any_whole = (run.benchmark, run.conditions), (run.benchmark, run.held_out)
        if run.status == Status.DONE:
            passed.update([test] if run.trial else [test, any_whole])
        elif run.status == Status.WORSE and not (
            test in passed or (run.trial and any_whole in passed)
        ):
            failures.setdefault(test, gate)
    return list(failures.values())


def _names(plan: Plan) -> tuple[_Model, ...]:
    settings = digest(sorted(plan.settings.items()))
    return (plan.identity, settings), (plan.weights_id, settings)


def _gated_as(candidate: Plan) -> set[_Model]:
    """A gate adds a #REV to a provider's model, which other runs know without it."""
    names = _names(candidate)
    return {*names, (candidate.identity.rpartition("#")[0], names[0][1])}


def _is_of(gate: PastGate, plan: Plan) -> bool:
    return bool(gate.candidate and _gated_as(gate.candidate).intersection(_names(plan)))


def _has_weights(plan: Plan, gated: Plan) -> bool:
    return same_weights(gated, plan) or gated.identity.startswith(f"{plan.identity}#")


def _label_moved_on(folder: RunFolder, gate: PastGate) -> bool:
    """Whether it has since got other weights on the same benchmark."""
    run = gate.run
    plans = folder.plans[run.label]
    own = [p for p in plans if (p.held_out, p.benchmark) == (run.held_out, run.benchmark)]
    return bool(
        gate.candidate and own[-1].at >= run.at and not _has_weights(own[-1], gate.candidate)
    )


def _outdated(folder: RunFolder, gate: PastGate) -> str:
    run, gated = gate.run, gate.candidate
    if not gated or run.status not in (Status.DONE, Status.WORSE):
        return ""
    if cause := failure_of(folder, gated, run.at):
        return f"a later run gave no result: {cause}"
    latest = folder.plans[run.label][-1]
    if latest.at < run.at or _is_of(gate, latest):
        return ""
    return f"it has since run with other {'settings' if _has_weights(latest, gated) else 'weights'}"


def _benchmark_order(gate: PastGate) -> int:
    return [*BENCHMARKS].index(gate.run.benchmark)
