"""Gate runs on the page: the latest decisions, and the games that each earlier run leads to."""

from typing import NamedTuple
from urllib.parse import urlencode

from mtbench.folder.gate_runs import results_of_gate
from mtbench.folder.results import PastGate, Result
from mtbench.folder.store import RunFolder
from mtbench.reports.comparison import evidence_of
from mtbench.reports.document import Document, Table
from mtbench.reports.headlines import Headline
from mtbench.reports.history import gate_headline, history_table
from mtbench.reports.stored import LabelHistory, LatestGates, decision_with_reasons
from mtbench.reports.view import set_of
from mtbench.statistics.history import History, decision_of, gate_entry
from mtbench.statistics.pooling import pooled_name
from mtbench.words import iso_date

# Of a label's runs, so many of the latest have all their conversations. The rest have their worst.
WHOLE_RUNS = 10


class GateGames(NamedTuple):
    set: str  # Tells it from the label's other results, as in `set_of`.
    baseline: Result
    candidate: Result
    questions: frozenset[str] | None  # Only these.

    @property
    def link(self) -> str:
        address = {"model": self.candidate.label, "set": self.set, "vs": self.baseline.label}
        return "#" + urlencode(address, safe="/")


class GateSection(NamedTuple):
    headline: Headline
    evidence: Document
    link: str


class GatesOnPage(NamedTuple):
    latest: list[GateSection]
    histories: list[tuple[History, Table | None]]
    games: list[GateGames]


def gates_on_page(
    folder: RunFolder, latest: LatestGates, histories: list[LabelHistory]
) -> GatesOnPage:
    games: dict[tuple[str, str, float], GateGames] = {}

    def link_to(gate: PastGate, whole: bool) -> str:
        key = gate.run.label, gate.run.benchmark, gate.run.at
        if key not in games and (found := _games_of(folder, gate, whole)):
            games[key] = found
        return games[key].link if key in games else ""

    sections = []
    for rows in latest:
        decision, links = decision_with_reasons(folder, rows), [link_to(row, True) for row in rows]
        evidence = evidence_of(decision) if decision else []
        sections.append(GateSection(gate_headline(gate_entry(rows[0])), evidence, links[0]))
    tables = []
    for history, gates in histories:
        links_of_runs = [link_to(gate, back < WHOLE_RUNS) for back, gate in enumerate(gates[::-1])]
        tables.append((history, history_table(history, links_of_runs)))
    return GatesOnPage(sections, tables, list(games.values()))


def _games_of(folder: RunFolder, gate: PastGate, whole: bool) -> GateGames | None:
    run, sides, questions = gate.run, results_of_gate(folder, gate), None
    if not sides:
        return None
    if not whole:
        worst = {each.question for each in decision.falls} if (decision := decision_of(run)) else ()
        ids = {row.question for row in sides[1].answers}
        questions = frozenset(
            q for q in ids if q in worst or pooled_name(run.benchmark, q) in worst
        )
    # Later runs must not change it, since it is part of the page's addresses.
    second, earlier = int(run.at), folder.gate_runs[run.label]
    number = len({each.at for each in earlier if second <= each.at < run.at})
    name = f"gate of {run.label}, {iso_date(run.at)[:19].replace('T', ' ')}"
    parts = [set_of(run.benchmark, run.held_out), name + f" #{number + 1}" * bool(number)]
    return (
        GateGames(", ".join(filter(None, parts)), *sides, questions) if whole or questions else None
    )
