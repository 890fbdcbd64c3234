"""Running gates, and reading every form of the report afterwards."""

import csv
import html
import json
import re
import socket

from tests.criteria import save


def words(text):
    return " ".join(text.split())


def forms(lab, *more):
    """The terminal's, the Markdown's and the page's words. Each must be drawn without a fault."""
    page, markdown, table = (lab.home / name for name in ("r.html", "r.md", "r.csv"))
    files = "--html", page, "--markdown", markdown, "--csv", table
    done = lab.command("report", lab.out, *files, *more)
    assert done.status == 0 and table.read_text()
    overview = re.search(r'<main id="overview">(.*?)</main>', page.read_text(), re.DOTALL)[1]
    drawn = html.unescape(
        re.sub(r"<[^>]*>", " ", re.sub(r"<noscript>.*?</noscript>", "", overview))
    )
    return [words(each) for each in (done.out, markdown.read_text().replace("\\", ""), drawn)]


def is_green(lab):
    """These three read what `forms` wrote last."""
    return bool(green_claims(lab))


def green_claims(lab):
    page = (lab.home / "r.html").read_text()
    return re.findall(r'class="answer good".*?<h2[^>]*>(.*?)</h2>', page, re.DOTALL)


def csv_rows(lab, *keys):
    """By label, or by these columns."""
    rows = csv.DictReader((lab.home / "r.csv").open(encoding="utf-8-sig"))
    return {tuple(r[key] for key in keys) or r["label"]: r for r in rows}


def hold_out_some(lab):
    rows = [json.loads(line) for line in lab.questions.read_text().splitlines()]
    save(lab.questions, [row | {"held_out": row["question_id"] > 16} for row in rows])


def gate(lab, baseline, candidate, *more):
    flags = [flag for flag in lab.arguments(*more)[1:] if flag != "--json"]
    return lab.command("gate", f"base={lab.model(baseline)}", candidate, *flags)


def nightly(lab, weights):
    return f"nightly={lab.model(weights)}"


def unreachable(label):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        return f"{label}@http://127.0.0.1:{unused.getsockname()[1]}/v1"
