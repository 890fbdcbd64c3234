"""How answers and verdicts are drawn, in Chromium."""

import pytest
from playwright.sync_api import expect

from mtbench_backends.calls import Reply
from tests.reports.test_browser_address import go

pytestmark = pytest.mark.slow

# The left edge of each character, where an element's text first has these characters.
LEFT_EDGES = """(root, wanted) => {
    const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
    while (walker.nextNode() && !walker.currentNode.data.includes(wanted));
    const [node, range] = [walker.currentNode, new Range()];
    return [...wanted].map((_, at) => {
        range.setStart(node, node.data.indexOf(wanted) + at);
        range.setEnd(node, range.startOffset + 1);
        return range.getBoundingClientRect().left;
    });
}"""


@pytest.mark.parametrize(
    ("orders", "failed"),
    [
        ([[Reply("[[A]]")], [Reply("Hm."), Reply("Well.")]], ["b"]),
        ([[Reply("[[A]] or", finish="length")], [Reply("Hm."), Reply("B")]], ["a"]),
        ([[Reply("Hm.")], [Reply("")]], ["a", "b"]),
        ([[Reply("")], [Reply("")]], []),  # As from a file that kept none of the judge's words.
    ],
)
def test_a_game_with_no_verdict_marks_the_order_that_failed(run, visit, orders, failed):
    run.play_without_verdict(run.answer("a"), run.answer("b"), orders)
    page = visit(run.page())
    for model in "ab":
        verdict = go(page, f"model={model}").locator(".verdict").first
        expect(verdict.locator(".orders > div")).to_have_count(2)
        marked = verdict.locator(".orders > div", has_text="no verdict in this order")
        expect(marked.locator(".hint bdi:first-of-type")).to_have_text(failed)


@pytest.mark.parametrize("form", [".prose", ".written"])
@pytest.mark.parametrize("start", ["`--all` שלום", "שלום `--all`"])
def test_code_in_a_right_to_left_answer_runs_left_to_right(run, visit, form, start):
    lines = [start, "עולם `f(x);`", "```c++", "++i; // הערה", "```", "- כן `g[0]`", "while (y) {"]
    text = "\n".join(lines)
    run.rate(run.answer("a", text), 5)
    page = go(visit(run.page()), "model=a")
    page.get_by_label("Plain text").set_checked(form == ".written")
    answer = page.locator(f".reply {form}").first
    for code in ("--all", "f(x);", "c++", "++i; //", "g[0]", "while (y) {"):
        edges = answer.evaluate(LEFT_EDGES, code)
        assert edges == sorted(edges), code
    assert answer.evaluate("answer => getComputedStyle(answer).direction") == "rtl"
    assert page.locator(".reply .written").first.text_content() == text


@pytest.mark.parametrize("width", [360, 1280])
def test_a_drop_stays_on_one_line(run, visit, width):
    run.rate(run.answer("a"), lambda number, turn: 5.5 if turn == 1 else 6)
    run.rate(run.answer("b"), 8)
    page = go(visit(run.page(), viewport={"width": width, "height": 700}), "model=a&vs=b")
    lead = page.locator(".lead").first
    expect(lead).to_have_text("−2.25")
    edges = lead.evaluate(LEFT_EDGES, "−2.25")
    assert edges == sorted(set(edges))
    assert lead.evaluate("lead => lead.scrollWidth <= lead.clientWidth")
