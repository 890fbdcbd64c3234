"""The report as one HTML file that opens offline."""

import base64
import hashlib
from pathlib import Path
from typing import NamedTuple

import jinja2
from markupsafe import Markup

from mtbench.folder.results import Result
from mtbench.folder.store import RunFolder
from mtbench.reports import sentences, tables
from mtbench.reports.page import charts
from mtbench.reports.page.conversations import pack
from mtbench.reports.page.gates import gates_on_page
from mtbench.reports.stored import LabelHistory, LatestGates
from mtbench.reports.summary import MOST_COLUMNS, sections_of
from mtbench.reports.text import save
from mtbench.reports.view import View, reports_in
from mtbench.statistics.types import Gap, ModelSummary, Report
from mtbench.version import VERSION
from mtbench.words import counted

_ASSETS = Path(__file__).parent / "assets"
# One script, in which each file uses only those before it.
_CONVERSATIONS = ["prose", "data", "search", "choices", "questions", "conversations"]


def write_page(
    path: Path,
    report: Report,
    results: list[Result],
    folder: RunFolder,
    latest: LatestGates | None = None,
    histories: list[LabelHistory] | None = None,
) -> None:
    gates = gates_on_page(folder, latest or [], histories or [])
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_ASSETS),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    style = _read("page.css")
    scripts = [_read("tables.js"), Markup().join(_read(f"{name}.js") for name in _CONVERSATIONS)]
    # Should any markup get past the escaping, it can still neither run nor load anything.
    policy = (
        f"default-src 'none'; script-src {' '.join(map(_hash, scripts))}; "
        f"style-src {_hash(style)}; base-uri 'none'; form-action 'none'"
    )
    reports = reports_in(report)
    sections = [
        section
        for own in reports
        # A group that has an answer goes before one that has none.
        for section in sorted(
            sections_of(own), key=lambda each: (each.view.group.held_out, not each.view.ranks)
        )
    ]
    page = templates.get_template("page.html").generate(
        name=folder.path.resolve().name,
        version=VERSION,
        policy=policy,
        style=style,
        scripts=scripts,
        report=report,
        reports=reports,
        sections=sections,
        troubled=_troubled([section.view for section in sections]) + _by_other_judges(reports),
        failed=[(sentences.benchmark_of(r), *each) for r in reports for each in r.failed.items()],
        gates=gates,
        blocks=((name, Markup(text)) for name, text in pack(report, results, folder, gates.games)),
        charts=charts,
        tables=tables,
        sentences=sentences,
        counted=counted,
        most_columns=MOST_COLUMNS,
    )
    save(path, page)


class _Troubled(NamedTuple):
    view: View
    model: ModelSummary
    trouble: str
    gaps: list[Gap]
    judge: str = ""  # If it is another than the one whose verdicts the page shows.


def _by_other_judges(reports: list[Report]) -> list[_Troubled]:
    found = []
    for report in reports:
        shown = {(group.judge, label) for group in report.groups for label in group.labels}
        for judge, own in report.by_judge.items():
            for each in _troubled([View(own, group) for group in own.groups]):
                gaps = [gap for gap in each.gaps if gap.stage == "verdict"]
                if (gaps or each.model.doubt) and (judge, each.model.label) not in shown:
                    found.append(each._replace(gaps=gaps, judge=judge))
    return found


def _troubled(views: list[View]) -> list[_Troubled]:
    """Missing verdicts belong to the group of their kind, and all else to a model's first."""
    troubled, seen = [], set()
    for view in views:
        games = view.group.mode == "pairwise"
        for model in view.models:
            first = id(model) not in seen
            seen.add(id(model))
            gaps = [
                gap
                for gap in model.gaps
                if (first if gap.stage == "answer" else bool(gap.opponent) == games)
            ]
            if (trouble := sentences.trouble_of(model) * first) or gaps:
                troubled.append(_Troubled(view, model, trouble, gaps))
    return troubled


def _read(name: str) -> Markup:
    return Markup((_ASSETS / name).read_text(encoding="utf-8"))


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
