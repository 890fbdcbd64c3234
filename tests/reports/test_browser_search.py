"""Searching the conversations, in Chromium."""

import random
from pathlib import Path

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

from mtbench.questions.types import Check
from mtbench.reports import page as report_page
from mtbench_backends.calls import Reply
from tests.reports.runs import QUESTIONS, Run
from tests.reports.test_browser import ids
from tests.reports.test_browser_address import go, open_ids
from tests.reports.test_markdown import PIECES

pytestmark = pytest.mark.slow

MARKED_UP = """## Use `sorted` well
Call `len(x)` twice, a **very `bold`** step, *quite* un`safe` for 2*3.
One line
wraps.
1. first **item**
2. second item

| name | size |
|:--|--:|
| -5 | `wide` |

```py
print(7)
```
Done."""


def on(question, reply, turn=1):
    return lambda *item: reply if item == (question, turn) else None


def expect_hit(page, words):
    """The visible marks spell these words, however many elements they cross."""
    page.wait_for_function(
        """wanted => wanted === [...document.querySelectorAll(".turn mark")]
            .filter((mark) => mark.checkVisibility())
            .map((mark) => mark.textContent).join("").replace(/\\s/g, "")""",
        arg="".join(words.split()),
    )


def test_search_finds_and_marks_text_as_it_is_drawn(run, visit):
    run.rate(run.answer("a", on(3, MARKED_UP)), 5)
    page = go(visit(run.page()), "model=a")
    for words in (
        "Use sorted well",
        "Call len(x) twice",
        "a very bold step",
        "quite unsafe for 2*3",
        "line wraps",
        "first item 2. second",
        "name size -5 wide",
        "print(7) Done",
        "a **very `bold`**",  # Only the plain text has this, so that is shown.
    ):
        page.get_by_label("Search").fill(words)
        expect(ids(page)).to_have_text(["q3"])
        expect_hit(page, words)

    page.get_by_label("Plain text").check()
    page.get_by_label("Search").fill("call LEN(x) twice")
    expect_hit(page, "Call `len(x)` twice")
    for words in ("for 23", "namesize", "Call len(x) twice " * 1000):
        go(page, f"model=a&search={words}")
        expect(page.locator("#status")).to_contain_text("0 of 12")


@pytest.mark.parametrize("filters", ["", "&show=lost", "&turn=1"])
def test_search_opens_the_game_whose_opponent_has_the_hit(run, visit, filters):
    a = run.answer("a")
    run.play(a, run.answer("b"), "opponent")
    run.play(a, run.answer("c", on(4, Reply("Yes.", reasoning="A zebra?"), turn=2)), "model")
    page = go(visit(run.page()), f"model=a{filters}")
    page.get_by_label("Search").fill("zebra")
    expect(ids(page)).to_have_text(["q4"])
    expect_hit(page, "zebra")


def test_search_opens_every_fold_over_a_hit_and_no_other(tmp_path, visit):
    folded = {
        "system": "Be `terse` now.",
        "rubric": "Reward wit.",
        "references": ["An `okapi` ran.", ""],
    }
    question = replace(QUESTIONS[0], checks=[Check(exact="gnu"), Check()], **folded)
    run = Run(tmp_path, [QUESTIONS[1], question])
    with run.folder:
        run.rate(run.answer("a"), 5)
        page = go(visit(run.page()), "model=a&turn=2")
    as_shown = {"terse now": "terse` now"}
    for words in ("terse now", "wit", "An okapi ran", '"exact": "gnu"'):
        page.get_by_label("Search").fill(words)
        expect(ids(page)).to_have_text(["q0"])
        expect_hit(page, as_shown.get(words, words))
        expect(page.locator("#questions .aside[open]")).to_have_count(2)  # The rest, and its own.


def test_a_wide_table_scrolls_to_its_hit(run, visit):
    rows = ["|heading" * 20, "|-" * 20, "|cell" * 19 + "|zebra"]
    run.rate(run.answer("a", on(0, "\n".join(rows))), 5)
    page = go(visit(run.page(), viewport={"width": 360, "height": 1200}), "model=a&search=zebra")
    expect(page.locator("td mark")).to_be_in_viewport()


def test_an_exact_id_comes_first(run, visit):
    run.rate(run.answer("a"), lambda number, turn: 1 if number == 11 else 5)
    page = go(visit(run.page()), "model=a")
    page.get_by_label("Search").fill("Q1 ")
    expect(ids(page)).to_have_text(["q1", "q11", "q10"])
    expect(open_ids(page)).to_have_text(["q1"])


def test_any_stretch_of_a_drawn_text_is_found(browser):
    luck = random.Random(0)
    pieces = [*PIECES, *MARKED_UP.splitlines(keepends=True)]
    texts = ["".join(luck.choices(pieces, k=luck.randrange(30))) for _ in range(2000)]
    with browser.new_page() as page:
        for name in ("prose.js", "search.js"):
            page.add_script_tag(path=Path(report_page.__file__).with_name("assets") / name)
        missed = """texts => texts.filter((text, at) => {
            const drawn = readText(drawText(text)).text;
            return searchFor(drawn.slice(at % drawn.length).slice(0, 25))?.finds([text]) === false;
        })"""
        assert page.evaluate(missed, texts) == []
