"""Drawing a model's text loses no sign, number or cell."""

import json
import random
import re
from pathlib import Path

import pytest

from mtbench.reports import page as report_page

DATA = Path(__file__).parents[3] / "shared" / "data"
PIECES = [*"<>[]()!*_`|\\&#\"' :-+\nab1", "**", "```", "~~~", "&lt;", "\n|:-:|\n", "\n\n", "\n7. "]


@pytest.fixture(scope="module")
def draw(browser):
    """Gives each text's drawn characters, and the tags that hold them."""
    page = browser.new_page()
    page.add_script_tag(path=Path(report_page.__file__).with_name("assets") / "prose.js")
    script = """json => JSON.stringify(JSON.parse(json).map(drawText).map(drawn =>
        [drawn.textContent, [...drawn.querySelectorAll("*")].map(each => each.localName)]))"""
    yield lambda texts: json.loads(page.evaluate(script, json.dumps(texts)))
    page.close()


def signs(text):
    """All but what may be a mark of Markdown's."""
    return re.sub(r"[\s`~*|]", "", text)


def assert_nothing_lost(text, drawn, tags):
    assert set(tags) <= {
        *["p", "span", "small", "h6", "strong", "em", "code", "pre", "table", "tr", "th", "td"]
    }
    if "table" in tags:  # The line under its headings is drawn as a border.
        text, drawn = (re.sub("[-:]", "", each) for each in (text, drawn))
    assert signs(drawn) == signs(text)
    # Stars are lost only as the marks of emphasis that is really drawn, and never inside a sum.
    assert text.count("*") - drawn.count("*") == 4 * tags.count("strong") + 2 * tags.count("em")
    for power in re.findall(r"[a-zA-Z0-9]\*+[a-zA-Z0-9]", text):
        assert power in drawn
    assert "table" in tags or drawn.count("|") == text.count("|")


def test_nothing_is_lost_from_any_real_answer(draw):
    files = [*DATA.glob("**/model_answer/*.jsonl"), *DATA.glob("**/reference_answer/*.jsonl")]
    if not files:
        pytest.skip("needs the published answers in ../shared/data")

    def texts_in(value):
        if isinstance(value, dict | list):
            parts = value.values() if isinstance(value, dict) else value
            return [text for part in parts for text in texts_in(part)]
        return [value.replace("\r\n", "\n")] if isinstance(value, str) and " " in value else []

    rows = [json.loads(line) for file in files for line in file.read_bytes().splitlines() if line]
    texts = texts_in(rows)
    assert len(texts) > 3000
    for text, (drawn, tags) in zip(texts, draw(texts), strict=True):
        assert_nothing_lost(text, drawn, tags)


def test_nothing_is_lost_from_noise(draw):
    luck = random.Random(0)
    texts = ["".join(luck.choices(PIECES, k=luck.randrange(30))) for _ in range(3000)]
    for text, (drawn, tags) in zip(texts, draw(texts), strict=True):
        assert_nothing_lost(text, drawn, tags)


def test_what_markdown_would_swallow_is_shown_as_written(draw):
    texts = [
        "x**n + y**n and 2*3*4 and (a)*(b)*c and f(*args, **kwargs)",
        r"$a_{1} + b_{2}$, \(x\), \[y\], \\, $x^{*} - y^{*}$ and __init__",
        "a vector<int>, &amp;, [[7]] and [text](address)",
        "def f():\n    if x:\n        return 1",
        "3. third",
        "- 5x",
        "# a comment",
    ]
    assert [drawn.rstrip("\n") for drawn, _ in draw(texts)] == texts


def test_formatting_survives_and_a_table_keeps_every_cell(draw):
    ((drawn, tags),) = draw(["**Aa**: *bb* `c[0]<d`\n\n| p | q |\n|--|--:|\n| x \\| y | last |"])
    assert "".join(drawn.split()) == "Aa:bbc[0]<dpqx\\|ylast"
    assert [tags.count(tag) for tag in ("strong", "em", "code", "td")] == [1, 1, 1, 2]
