"""What is said of gate runs: the latest decisions, and a label's history."""

from mtbench.reports.document import Cell, Column, Document, Line, Table, table
from mtbench.reports.headlines import Headline
from mtbench.reports.text import short_weights
from mtbench.reports.view import MEASURES
from mtbench.statistics.history import History
from mtbench.statistics.types import HistoryEntry
from mtbench.words import set_title, shortened, some_of

_LONGEST_CAUSE = 300


def names_of(entry: HistoryEntry) -> list[str]:
    """What the report calls a gate run's candidate, whose label may mean other weights by now."""
    others = entry.stands_against
    return others if others and entry.label not in others else [entry.label]


def gate_headline(entry: HistoryEntry) -> Headline:
    """Green is only for a pass that nothing in the folder stands against or limits."""
    claims, names = {"passed": "passed the gate", "worse": "FAILED the gate"}, names_of(entry)
    claim = f"{some_of(names)} {claims.get(entry.outcome, 'has no decision from the gate')}"
    renamed = names != [entry.label]
    claim += f" as {entry.label}" * renamed + ", in a trial with --limit" * entry.trial
    outdated, _, since = ("" if renamed else entry.outdated).partition(": ")
    if entry.outcome == "passed" and entry.standing == "worse":
        outdated = "the same weights FAILED another gate run"
    claim += f", but {outdated}" * bool(outdated)
    cause = (
        entry.cause if entry.cause.endswith((".", "?")) else f"{entry.cause}." * bool(entry.cause)
    )
    facts = [
        f"Run on {_when(entry)} UTC",
        f" with weights {short_weights(entry.weights)}" * bool(entry.weights),
        f" against {_against(entry)}" * bool(entry.baseline),
        f", on {_questions(entry)}" * bool(entry.questions),
        f", judged by {entry.judge}" * bool(entry.judge),
    ]
    if entry.outcome not in claims:
        cause = f"Why: {cause}" * bool(cause)
    detail = f"{cause} {''.join(facts)}.".strip()
    if also := [label for label in entry.stands_against if label not in names]:
        detail += f" It has the same weights as {some_of(also)}."
    if since:
        detail += f" The later run: {since.rstrip('.')}."
    if entry.outcome == "worse":
        return Headline(claim, detail, "bad")
    passed = entry.outcome == entry.standing == "passed"
    return Headline(claim, detail, "good" if passed else "warn")


def describe_history(history: History) -> Document:
    document: Document = [Line(f"The history of {history.label}, newest first", "heading")]
    document += filter(None, [history_table(history)])
    # Causes are sentences, and would push a terminal's table apart.
    causes = [
        Line(f"{_when(run)}, {run.outcome}: {shortened(run.cause, _LONGEST_CAUSE)}")
        for run in reversed(history.nights)
        if run.cause
    ]
    if any(run.result for run in history.nights):
        causes.append(
            Line(
                "`mtbench show DIR QUESTION RESULT` shows a run's answers and verdicts. Take "
                "RESULT from the Result column.",
                "quiet",
                has_code=True,
            )
        )
    return document + causes


def history_table(history: History, links: list[str] | None = None) -> Table | None:
    """The page gives `links`, one for each gate run from the newest on, and also shows causes."""
    found, causes, remaining = history.nights[::-1], links is not None, iter(links or ())

    def words(title: str, texts: list[str]) -> Column:
        return Column(title, [Cell(text, css_class="words") for text in texts])

    def outcome(run: HistoryEntry) -> Cell:
        tone = {"passed": "good", "complete": "", "worse": "bad"}.get(run.outcome, "short")
        link = next(remaining, "") if run.gate else ""
        return Cell(
            run.outcome, link=link, css_class=f"words {tone}".strip(), badge="trial" * run.trial
        )

    def figure(run: HistoryEntry) -> Cell:
        measure = MEASURES[run.measure]
        if run.value is None:
            return Cell()
        return Cell(measure.show(run.value), run.value, note=measure.between(run.interval))

    titles = dict.fromkeys(MEASURES[run.measure].title for run in found if run.value is not None)
    return table(
        words("Date (UTC)", [_when(run) for run in found]),
        Column("Outcome", [outcome(run) for run in found]),
        Column(f"{' or '.join(titles)} (95% interval)", [figure(run) for run in found]),
        Column(
            "Cause",
            [
                Cell(shortened(r.cause, _LONGEST_CAUSE) * causes, css_class="words long")
                for r in found
            ],
        ),
        words("Result", [run.result for run in found]),
        words("Weights", [short_weights(run.weights) for run in found]),
        words("Against", [_against(run) for run in found]),
        words("Questions", [_questions(run) for run in found]),
        words("Judge", [run.judge for run in found]),
        words("Source", [run.source for run in found]),
    )


def _when(run: HistoryEntry) -> str:
    return run.date[:16].replace("T", " ")


def _against(run: HistoryEntry) -> str:
    return run.baseline + f" ({short_weights(run.baseline_weights)})" * bool(run.baseline_weights)


def _questions(run: HistoryEntry) -> str:
    return set_title(run.questions) + ", held out" * (run.held_out and "held" not in run.questions)
