"""From a gate's decision, its history and a criterion to their conversations, in Chromium."""

import pytest
from playwright.sync_api import expect

import mtbench
from tests.criteria import graded, has, questions, saying

pytestmark = pytest.mark.slow

BASE = saying("base", lambda n: "red green blue")
FEWER = saying("a", lambda n: "red green" + " blue" * (n % 5 == 0))


@pytest.fixture
def page_after(tmp_path, visit):
    def page_after(command):
        graded(tmp_path, questions(20), BASE, FEWER, command=command)
        mtbench.report(tmp_path / "out", html=tmp_path / "r.html")
        return visit(tmp_path / "r.html")

    return page_after


@pytest.mark.parametrize("link", ["Read its conversations", "worse"])
def test_a_failed_gate_leads_to_both_answers(page_after, link):
    page = page_after(mtbench.gate)
    page.get_by_role("link", name=link, exact=True).click()
    opened = page.locator(".question[open]")
    for text in "of base", "of a", has("blue"):
        expect(opened).to_contain_text(text)
    expect(page.locator("#questions .banner")).to_have_count(0)


def test_a_criterion_leads_to_the_answers_that_miss_it(page_after):
    page = page_after(mtbench.run)
    page.locator("tr", has_text=has("blue")).get_by_role("link", name="20.0%").click()
    expect(page.locator("#status")).to_contain_text("16 of 20 questions")
