"""The report as one HTML file that opens offline."""

import base64
import hashlib
from collections.abc import Sequence
from pathlib import Path

import jinja2
from markupsafe import Markup

from mtbench.folder.results import Result
from mtbench.folder.store import RunFolder
from mtbench.reports import sentences, tables
from mtbench.reports.page import charts
from mtbench.reports.page.conversations import pack
from mtbench.reports.summary import MOST_COLUMNS, history_table, sections_of
from mtbench.reports.text import save
from mtbench.reports.view import View, reports_in
from mtbench.statistics.history import History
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
    histories: Sequence[History] = (),
) -> None:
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
        troubled=_troubled([section.view for section in sections]),
        histories=histories,
        blocks=((name, Markup(text)) for name, text in pack(report, results, folder)),
        charts=charts,
        tables=tables,
        sentences=sentences,
        history_table=history_table,
        counted=counted,
        most_columns=MOST_COLUMNS,
    )
    save(path, page)


def _troubled(views: list[View]) -> list[tuple[View, ModelSummary, str, list[Gap]]]:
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
                troubled.append((view, model, trouble, gaps))
    return troubled


def _read(name: str) -> Markup:
    return Markup((_ASSETS / name).read_text(encoding="utf-8"))


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
