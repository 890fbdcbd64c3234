"""The page, driven in Chromium as a reader would use it."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import urlencode

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

import mtbench as api
from mtbench.questions.types import Check, Question
from mtbench_backends.calls import Reply
from tests.reports.runs import QUESTIONS, Run, training
from tests.tool_use import WEATHER, calling, said

pytestmark = pytest.mark.slow

DATA = Path(__file__).parents[3] / "shared" / "data"
expect.set_options(timeout=20_000)


def table(page, name):
    """The benchmark's name may stand before its own."""
    return page.locator(f'table[aria-label$="{name}" i]')


def names(page):
    return table(page, "Ranking").locator("tbody tr:visible th a")


def ids(page):
    return page.locator(".question .id > bdi")


def test_it_opens_on_the_best_model_and_whether_its_lead_is_real(run, visit):
    page = visit(training(run).page())
    expect(page.locator(".answer h2")).to_have_text(
        "sft/checkpoint-1000 is best, by a statistically significant margin"
    )
    expect(page.locator(".answer .figure strong")).to_have_text("8.00")

    run.rate(run.answer("rival"), lambda number, turn: 8 + (-1) ** number - (number == 0))
    page = visit(run.page())
    expect(page.locator(".answer h2")).to_contain_text("is ahead, but within noise")
    expect(page.locator(".answer")).to_contain_text("cannot separate it from rival")


def test_a_dot_leads_to_the_largest_drops_since_the_checkpoint_before(run, visit):
    page = visit(training(run).page())
    page.locator(".chart.wide").first.locator(".dot circle").last.click()
    expect(page.locator("#status")).to_contain_text("sft/checkpoint-1500 vs sft/checkpoint-1000")
    assert ids(page).all_inner_texts()[:2] == ["q5", "q2"]
    expect(page.locator(".lead").first).to_have_text("−8")
    first_turn = page.locator(".question[open] .turn").first
    expect(first_turn.locator(".reply .prose")).to_have_text(
        ["sft/checkpoint-1500 on q5, turn 1", "sft/checkpoint-1000 on q5, turn 1"]
    )
    expect(first_turn.locator(".verdict .prose")).to_have_text(["Worth 1.", "Worth 9."])
    assert page.locator(".turn").count() == 2  # Closed questions are not drawn.
    page.go_back()
    expect(page.locator(".answer")).to_be_visible()


def test_tables_sort_and_filter(run, visit):
    page = visit(training(run).page())

    def order(*steps):
        expect(names(page)).to_have_text([f"sft/checkpoint-{step}" for step in steps])

    order(1000, 1500, 500)
    table(page, "Ranking").get_by_role("button", name="Model").click()
    order(500, 1000, 1500)
    table(page, "Ranking").get_by_role("button", name="Score").click()
    order(1000, 1500, 500)
    table(page, "Ranking").get_by_role("button", name="Score").click()
    order(500, 1500, 1000)

    for label in "abc":
        run.rate(run.answer(label), 1)
    page = visit(run.page())
    page.get_by_label("Filter models").fill("500")
    order(1500, 500)


def test_a_category_leads_to_its_questions_which_can_be_searched(run, visit):
    page = visit(training(run).page())
    table(page, "Turns and categories").locator('a[href*="category=math"]').last.click()
    expect(ids(page)).to_have_text(["q1", "q3", "q5", "q7", "q9", "q11"])
    page.get_by_label("Search").press_sequentially("question 1")
    expect(ids(page)).to_have_text(["q1", "q11"])
    page.locator("[name=category]").select_option("writing")
    expect(ids(page)).to_have_text(["q10"])
    page.reload()
    expect(ids(page)).to_have_text(["q10"])


def test_the_keyboard_reaches_a_conversation_and_returns(run, visit):
    page = visit(training(run).page())
    table(page, "Ranking").get_by_role("button", name="Rank").focus()
    for key in ("ArrowRight", "ArrowDown", "ArrowDown", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#status")).to_contain_text("sft/checkpoint-1500 vs")
    expect(page.locator(".turn")).to_have_count(2)
    for key in ("Tab", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".question[open] .id > bdi")).to_have_text(["q5", "q2"])
    page.go_back()
    expect(page.locator(":focus")).to_have_text("6.08")
    page.keyboard.press("Tab")
    expect(table(page, "Turns and categories").locator(":focus")).to_have_text("Model")


def test_games_read_rightly_from_both_sides(run, visit):
    a, b = run.answer("a"), run.answer("b")
    run.play(a, b, lambda number, turn: {3: "opponent", 4: "tie"}.get(number, "model"))
    for player, record, first, outcome in (("a", "20–2–2", "q3", "b"), ("b", "2–2–20", "q0", "a")):
        page = visit(run.page())
        table(page, "Head to head").locator("td", has_text=record).click()
        expect(ids(page).first).to_have_text(first)
        verdict = page.locator(".verdict").first
        expect(verdict.locator("h5")).to_contain_text(f"{player} lost against {outcome}")
        expect(verdict.locator(".hint")).to_have_text(["A is a, and B is b", "A is b, and B is a"])
        expect(verdict.locator(".prose")).to_have_text(["Shown first: a", "Shown first: b"])

    page = visit(run.page("b"))  # An opponent that `--only` leaves out still shows its answers.
    table(page, "Games").locator('a[href*="show=won"]').click()
    expect(ids(page)).to_have_text(["q3"])
    expect(page.locator("#status")).to_contain_text("b vs a (opponent)")


def test_a_baseline_stands_beside_each_of_its_opponents(run, visit):
    baseline = run.answer("base")
    run.play(run.answer("good"), baseline, lambda number, turn: "model" if number else "tie")
    run.play(run.answer("fair"), baseline, lambda number, turn: "model" if number % 2 else "tie")
    page = visit(run.page())
    expect(page.locator(".answer")).to_contain_text("Against base, it won 22, tied 2 and lost 0.")
    page.locator(".answer .button").click()
    expect(page.locator("#status")).to_contain_text("good vs base")


def test_failures_are_named_and_never_shown_as_scores(run, visit):
    plan = run.answer("a", lambda number, turn: OSError("no route") if number == 1 else None)
    run.rate(plan, lambda number, turn: {1: None, 2: OSError("judge is down")}.get(number, 7))
    doubted = run.answer("b")
    run.rate(doubted, 10)
    run.doubt(doubted, "the weights changed")
    page = visit(run.page())
    expect(page.locator(".banner")).to_contain_text("unfinished")
    for cause in ("no route", "judge is down", "the weights changed"):
        expect(page.locator("#gaps")).to_contain_text(cause)
    assert "10.00" not in page.inner_text("#overview")
    page.locator("#gaps li", has_text="judge is down").get_by_role("link", name="q2").click()
    expect(page.locator(".question[open] .id > bdi")).to_have_text(["q2"])
    expect(page.locator(".question[open] .absent").first).to_have_text("judge is down")
    expect(page.locator(".question[open] summary .chip")).to_have_text(["–", "–"])
    expect(ids(page)).to_have_count(12)


def test_other_protocols_and_held_out_questions_stand_apart(run, visit):
    run.rate(run.answer("a"), 5)
    run.rate(run.answer("b"), 9, judge="kinder")
    run.benchmark = replace(run.benchmark, questions=[replace(QUESTIONS[0], held_out=True)])
    run.rate(run.answer("a"), 2)
    page = visit(run.page())
    expect(page.locator(".answer .figure strong")).to_have_text(["5.00", "9.00", "2.00"])
    page.locator(".answer .button").last.click()
    expect(page.locator("#status")).to_contain_text("a (held out)")
    page.locator("[name=model]").select_option(label="a")
    expect(ids(page)).to_have_count(12)
    expect(page.locator("[name=vs] option")).to_have_text(["No other model"])


def test_checks_rank_models_with_no_judge(tmp_path, visit):
    checked = [replace(question, checks=[Check(exact="yes"), Check()]) for question in QUESTIONS]
    run = Run(tmp_path, checked)
    run.answer("right", "yes")
    run.answer("wrong", lambda number, turn: "no" if number == 7 else "yes")
    page = visit(run.page())
    expect(page.locator(".answer .figure strong")).to_have_text("100.0%")
    table(page, "Checks").get_by_role("link", name="91.7%").first.click()
    expect(ids(page)).to_have_text(["q7"])
    expect(page.locator(".reply .chip")).to_have_text(["fail", "pass"])


def test_markdown_is_drawn_and_the_exact_text_is_a_click_away(run, visit):
    text = "# Title\n\n| a |\n|--:|\n| **b** |\n\n```c\nvector<int> v;\n```"
    run.rate(run.answer("a", text), 5)
    page = visit(run.page())
    page.click("#to-conversations")
    reply = page.locator(".reply").first
    expect(reply.locator("td strong")).to_have_text("b")
    expect(reply.locator("pre")).to_have_text("vector<int> v;")
    page.get_by_label("Plain text").check()
    assert reply.locator(".written:visible").text_content() == text


def test_a_history_and_its_tools_are_shown_as_text_and_searched(tmp_path, visit):
    result = "<img src=x onerror=alert(1)> **sleet**"
    steps = [calling("a"), said("tool", result, tool_call_id="a")]
    context = {"history": [said("user", "Earlier.")], "tool_steps": steps, "tools": [WEATHER]}
    run = Run(tmp_path, [replace(QUESTIONS[0], turns=["Oslo?"], **context), QUESTIONS[1]])
    with run.folder:
        run.rate(run.answer("a", Reply("", tool_calls=[{"name": "f", "arguments": "{}"}])), 5)
        page = visit(run.page())
    page.click("#to-conversations")
    page.fill("[name=search]", "sleet")
    expect(ids(page)).to_have_text(["q0"])
    expect(page.locator(".asked .thinking")).to_contain_text(
        ["forecast", "Earlier.", "Oslo", result]
    )
    expect(page.locator(".asked .thinking").last).to_be_visible()
    expect(page.locator(".reply .prose")).to_contain_text('<tool_call>\n{"name": "f"')


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_a_narrow_screen_never_scrolls_sideways(run, visit, scheme):
    run.rate(training(run).answer("long" * 40, "x" * 500 + "\n```\n" + "y" * 500), 10)
    page = visit(run.page(), viewport={"width": 360, "height": 700}, color_scheme=scheme)
    background = page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert (int(background[4:].split(",")[0]) < 128) == (scheme == "dark")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.click(".answer .button")
    page.wait_for_selector(".reply")
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_the_overview_needs_no_script(run, visit):
    page = visit(training(run).page(), java_script_enabled=False)
    expect(names(page)).to_have_count(3)
    expect(page.locator(".chart.wide").first).to_be_visible()


@pytest.fixture
def listener():
    """A server of our own, which counts every connection."""

    class Server(HTTPServer):
        connections = 0

        def process_request(self, request, address):
            self.connections += 1
            self.shutdown_request(request)

    with Server(("127.0.0.1", 0), BaseHTTPRequestHandler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/"
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


def test_markup_in_every_field_stays_text(tmp_path, visit, listener):
    url = listener.url
    markup = (
        f"\"'></script></title></style><img src={url} onerror=window.ran=1>"
        f"<script>window.ran=1</script><link rel=preconnect href={url}><iframe src={url}></iframe>"
        f"<meta http-equiv=refresh content=0;{url}> ![a]({url}) [b]({url}) <{url}> {{{{7*7}}}}"
    )
    questions = [
        Question(
            id=f"{number}{markup}",
            category=markup,
            turns=[markup, markup],
            temperature=0,
            system=markup,
            references=[markup, markup],
            rubric=markup,
            checks=[Check(fields={markup: markup}), Check(exact=markup)],
        )
        for number in range(6)
    ]
    run = Run(tmp_path / "<img src=x onerror=window.ran=1>", questions, name=markup)
    reply = Reply(markup, reasoning=markup, model=markup, stage=markup)
    plans = [run.answer(f"{markup}/{step}", reply, step=step) for step in (1, 2)]
    for plan in plans:
        score = lambda number, turn: OSError(markup) if number == turn == 1 else 5  # noqa: E731
        run.rate(plan, score, judge=markup, reason=markup)
    run.play(*plans, "tie", judge=markup)
    run.doubt(run.answer(markup, OSError(markup)), markup)

    page = visit(run.page())
    assert markup in page.inner_text(".answer h2")
    planted = "img, link, iframe, body meta, [onerror], a:not([href^='#']), main script"
    pair = {"model": f"{markup}/1", "vs": f"{markup}/2"}
    for address in map(urlencode, (pair | {"by": "games"}, {"model": markup}, pair)):
        page.click("#to-overview")
        page.evaluate("address => { location.hash = address }", address)
        expect(page.locator("#conversations")).to_be_visible()
        expect(ids(page)).to_have_count(6)
        page.eval_on_selector_all("details", "all => all.forEach(one => one.open = true)")
        expect(page.locator(".turn")).to_have_count(12)
        assert page.locator(planted).count() == 0
    assert {text.strip() for text in page.locator(".prose").all_text_contents()} == {markup}
    assert page.evaluate("window.ran") is None
    assert listener.connections == 0


def test_the_policy_stops_markup_that_got_past_the_escaping(run, visit, listener):
    run.rate(run.answer("a"), 5)
    page = visit(run.page(), strict=False)
    markup = f"<img src={listener.url} onerror=window.ran=1>"
    with page.expect_console_message(lambda message: "inline event handler" in message.text):
        page.evaluate("markup => { document.body.innerHTML = markup }", markup)
    assert page.evaluate("window.ran") is None
    assert listener.connections == 0


def test_an_address_names_the_model_and_the_question_in_a_rebuilt_report_too(run, visit):
    run.rate(run.answer("m/b"), 5)
    page = visit(run.page())
    page.click("#to-conversations")
    page.locator(".question", has_text="q7").locator("summary").click()
    page.wait_for_url("**question=q7")
    assert page.url.endswith("#model=m/b&question=q7")
    run.rate(run.answer("a"), 9)
    run.page()
    page.reload()
    expect(page.locator("#status")).to_contain_text("m/b")
    expect(page.locator(".question[open] .reply .prose").first).to_have_text("m/b on q7, turn 1")
    page.evaluate("location.hash = 'model=gone'")
    expect(page.locator("#questions .banner")).to_contain_text("no model “gone”")


def test_a_turn_or_loss_filter_opens_that_turn_or_game_with_both_answers(run, visit):
    a, b, c = (run.answer(label) for label in "abc")
    run.play(a, b, "model")
    run.play(a, c, lambda number, turn: "opponent" if (number, turn) == (4, 2) else "model")
    run.play(b, c, "tie")
    page = visit(run.page())
    table(page, "Win rates").locator('a[href*="model=a"][href*="show=lost"]').click()
    answers = page.locator(".question[open] .reply .prose")
    expect(answers).to_have_text(["a on q4, turn 2", "c on q4, turn 2"])
    page.evaluate("location.hash = 'model=a&vs=b&turn=2'")
    expect(answers).to_have_text(["a on q0, turn 2", "b on q0, turn 2"])


def test_search_marks_its_hits_in_thinking_too(run, visit):
    thought = Reply("Yes.", reasoning="Perhaps a Zebra (striped)?")
    run.rate(run.answer("a", lambda number, turn: thought if number == 3 else None), 5)
    page = visit(run.page())
    page.click("#to-conversations")
    page.get_by_label("Search").fill("zebra (")
    expect(ids(page)).to_have_text(["q3"])
    expect(page.locator("mark:visible")).to_have_text(["Zebra ("] * 2)


def test_many_runs_stay_distinct_and_the_best_is_named_on_the_cost_chart(run, visit):
    for number in range(14):
        for step in (1, 2):
            plan = run.answer(
                f"run{number}/ckpt-{step}", step=step, dollars=1 + number / 1000 * step
            )
            run.rate(plan, 1 + number / 2 + step / 4)
    page = visit(run.page())
    steps, cost = page.locator(".chart.wide").all()
    look = "line => ['stroke', 'strokeDasharray'].map(name => getComputedStyle(line)[name]).join()"
    assert len(set(steps.locator(".line").evaluate_all(f"lines => lines.map({look})"))) == 14
    expect(cost.locator(".dot.best text")).to_have_text("run13/ckpt-2")


@pytest.mark.skipif(not DATA.is_dir(), reason="the published runs are not beside this checkout")
@pytest.mark.parametrize(
    ("source", "number", "status"),
    [
        ("mamba", "7.31", "mamba_0_5_dpo_ep3 vs mamba_0_5_dpo_ep1"),
        ("lmsys", "87.1%", "gpt-4 vs alpaca-13b"),
        ("stefanstud", "8.20", "phi-3-dpo"),
    ],
)
def test_published_runs(tmp_path, visit, source, number, status):
    api.import_files(sorted((DATA / "judged" / source).glob("*/*.jsonl")), tmp_path, data_dir=DATA)
    api.report(tmp_path, html=tmp_path / "report.html")
    page = visit(tmp_path / "report.html")
    page.locator("table").get_by_role("link", name=number, exact=True).first.click()
    expect(page.locator("#status")).to_contain_text(status)
    expect(ids(page)).to_have_count(80)
    assert len(page.locator(".verdict .prose").first.inner_text()) > 50
