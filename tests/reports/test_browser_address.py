"""The conversations view's controls and address, in Chromium."""

import pytest
from playwright.sync_api import expect

from tests.reports.runs import training
from tests.reports.test_browser import ids

pytestmark = pytest.mark.slow

PAIR = "model=sft/checkpoint-1500&vs=sft/checkpoint-1000"


def go(page, address):
    """Load the page afresh at this address, and wait for its conversations."""
    url = page.url.partition("#")[0]
    page.goto("about:blank")
    page.goto(f"{url}#{address}")
    page.wait_for_selector("#questions[aria-busy=false]", state="attached")
    return page


def open_ids(page):
    return page.locator(".question[open] .id > bdi")


def notices(page):
    return page.locator("#questions .banner")


@pytest.mark.parametrize(
    ("control", "choice", "first"),
    [
        ("model", "sft/checkpoint-500", "q0"),
        ("vs", "sft/checkpoint-500", "q5"),
        ("by", "Pairwise", "q3"),
        ("order", "As asked", "q0"),
        ("category", "writing", "q2"),
        ("turn", "2", "q5"),
    ],
)
def test_a_control_closes_the_open_question_and_opens_the_first(run, visit, control, choice, first):
    *_, best, last = sorted((each.plan for each in training(run).results()), key=lambda p: p.step)
    run.play(last, best, lambda number, turn: "opponent" if number == 3 else "tie")
    page = go(visit(run.page()), f"{PAIR}&question=q11")
    expect(open_ids(page)).to_have_text(["q11"])
    page.locator(f"[name={control}]").focus()
    page.locator(f"[name={control}]").select_option(label=choice)
    expect(open_ids(page)).to_have_text([first])
    expect(ids(page).first).to_have_text(first)
    expect(ids(page).first).to_be_in_viewport()


def test_a_question_outside_the_filters_is_shown_but_not_counted(run, visit):
    page = go(visit(training(run).page()), f"{PAIR}&category=math&question=q4")
    expect(page.locator("#status")).to_contain_text("6 of 12 questions")
    expect(open_ids(page)).to_have_text(["q4"])
    expect(notices(page)).to_have_text(["Question “q4” does not match these filters."])


@pytest.mark.parametrize(
    ("address", "notice"),
    [
        ("model=gone", "no model “gone” here. Showing “sft/checkpoint-500” instead."),
        ("turn=1", "names no model. Showing “sft/checkpoint-500”."),
        (f"{PAIR}&set=gone", "no set “gone” here."),
        ("model=sft/checkpoint-500&vs=gone", "no comparable model “gone” here."),
        (f"{PAIR}&by=games", "no kind of verdict “games” here. Showing “Scores” instead."),
        (f"{PAIR}&order=gone", "no order “gone” here. Showing “Largest drops first” instead."),
        (f"{PAIR}&category=<b>x</b>", "no category “<b>x</b>” here. Showing “All” instead."),
        (f"{PAIR}&turn=3", "no turn “3” here. Showing “All” instead."),
        (f"{PAIR}&show=gone", "No answer or verdict here is marked “gone”."),
        (f"{PAIR}&question=gone", "no question “gone” here."),
        (f"{PAIR}&catgory=math", "unknown part “catgory”"),
    ],
)
def test_each_unknown_part_of_an_address_gets_a_notice_in_view(run, visit, address, notice):
    page = visit(training(run).page(), viewport={"width": 360, "height": 400})
    go(page, address if "question" in address else f"{address}&question=q11")
    expect(notices(page).first).to_contain_text(notice)
    expect(notices(page).first).to_be_in_viewport(ratio=0.9)


def test_a_control_takes_what_no_longer_applies_out_of_the_address(run, visit):
    page = go(visit(training(run).page()), f"{PAIR}&order=gains&turn=9")
    page.locator("[name=model]").select_option(label="sft/checkpoint-1000")
    page.wait_for_url("**#model=sft/checkpoint-1000&question=q0")
    expect(notices(page)).to_have_count(0)

    go(page, "model=gone").locator("[name=turn]").select_option("2")
    page.wait_for_url("**#model=sft/checkpoint-500&turn=2&question=q0")
    expect(notices(page)).to_have_count(0)


def test_a_question_that_opens_while_the_next_model_loads_stays_out_of_the_address(run, visit):
    page = go(visit(training(run).page()), PAIR)
    page.evaluate("""() => {
        document.querySelector("[data-question=q11]").open = true;
        const { model } = document.querySelector(".controls").elements;
        model.value = [...model.options].find((one) => one.text.endsWith("-500")).value;
        model.dispatchEvent(new Event("input", { bubbles: true }));
    }""")
    expect(page.locator("#status")).to_contain_text("sft/checkpoint-500 vs")
    expect(open_ids(page)).to_have_text(["q0"])


def test_the_overview_links_to_nothing_that_is_ignored(run, visit):
    base, a, b = (run.answer(label) for label in ("base", "a", "b"))
    run.play(a, base, lambda number, turn: ["model", "opponent", "tie", None][number % 4])
    run.play(b, base, "tie")
    run.rate(a, 5)
    run.rate(b, lambda number, turn: OSError("down") if number == 1 else 6)
    run.doubt(run.answer("c"), "the weights changed")
    page = visit(run.page())
    links = page.locator("a[href*='=']").evaluate_all("all => all.map(a => a.getAttribute('href'))")
    assert len(set(links)) > 20
    for link in set(links):
        page.evaluate("link => { location.hash = link }", f"{link}&search=")
        page.wait_for_function(
            "() => document.querySelector('#to-conversations').hash === location.hash"
        )
        assert "There is no" not in page.inner_text("#questions"), link
