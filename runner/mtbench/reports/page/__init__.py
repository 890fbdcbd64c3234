"""The report as one HTML file that opens offline."""

import base64
import hashlib
from pathlib import Path

import jinja2
from markupsafe import Markup

from mtbench.folder.results import Result
from mtbench.folder.store import RunFolder
from mtbench.reports.files import save
from mtbench.reports.page.conversations import pack
from mtbench.reports.page.sections import sections
from mtbench.statistics.types import Report
from mtbench.version import VERSION

_ASSETS = Path(__file__).parent / "assets"


def write_page(path: Path, report: Report, results: list[Result], folder: RunFolder) -> None:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_ASSETS),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    style = _read("page.css")
    scripts = [_read("tables.js"), _read("conversations.js")]
    # Should any markup get past the escaping, it can still neither run nor load anything.
    policy = (
        f"default-src 'none'; script-src {' '.join(map(_hash, scripts))}; "
        f"style-src {_hash(style)}; base-uri 'none'; form-action 'none'"
    )
    page = templates.get_template("page.html").render(
        name=folder.path.resolve().name,
        version=VERSION,
        policy=policy,
        style=style,
        scripts=scripts,
        report=report,
        sections=sections(report, results),
        blocks=map(Markup, pack(report, results, folder)),
    )
    save(path, page)


def _read(name: str) -> Markup:
    return Markup((_ASSETS / name).read_text(encoding="utf-8"))


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
