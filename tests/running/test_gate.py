"""`mtbench gate`: one command that answers, judges and decides."""

import inspect
import pydoc

import pytest
from aiohttp import web

import mtbench
from benchmarks.simulator import Simulator
from tests.lab import is_work, rows, work


def explained(judge):
    return [body for body in work(judge) if not body.get("logprobs")]


def test_a_better_model_passes_early_on_one_token_verdicts(lab, gate):
    done = gate(lab.model("good"))
    decision = done.json
    assert (done.status, decision["passed"], decision["mode"]) == (0, True, "one-token")
    assert decision["win_rate"]["value"] > 0.7
    assert decision["questions_judged"] < decision["questions"] == 40
    # Two turns in two orders, after the control games.
    assert len(work(lab.judge)) == 40 + 4 * decision["questions_judged"]
    assert {body["max_tokens"] for body in work(lab.judge)} == {1}
    assert lab.report().json["complete"]

    lab.forget_requests()
    assert gate(lab.model("good")).json["tests"] == decision["tests"]
    assert lab.calls() == (0, 0)


def test_a_worse_model_fails_with_the_judges_reasons_for_five_games(lab, gate):
    done = gate(lab.model("bad"), "--markdown=gate.md", "--junit=gate.xml", json=False)
    assert done.status == 1
    assert done.out.rstrip().splitlines()[-1].startswith("FAILED: bad is worse than base")
    assert (
        "with one-token verdicts" in " ".join(done.out.split())
        and done.out.count(": bad lost") == 5
    )
    assert len(explained(lab.judge)) == 5
    assert (lab.home / "gate.md").read_text().startswith("## FAILED")
    assert 'failures="0"' not in (lab.home / "gate.xml").read_text()


def test_a_tolerance_is_a_share_of_games_and_never_points(lab, gate):
    done = gate(lab.model("bad"), "--tolerance", "0.3")
    assert (done.status, lab.calls()) == (2, (0, 0))
    assert "--win-rate-tolerance" in done.err
    lab.server.quality["weak"] = 6
    assert gate(lab.model("weak")).status == 1
    assert gate(lab.model("weak"), "--win-rate-tolerance=0.45").status == 0
    with pytest.raises(mtbench.UsageError, match="win-rate-tolerance"):
        mtbench.gate(lab.model("base"), lab.model("bad"), tolerance=0.3, **lab.options)


@pytest.mark.parametrize("why", ["no logprobs", "asked for"])
def test_explained_games(lab, gate, why):
    lab.judge.logprobs = why != "no logprobs"
    done = gate(lab.model("bad"), *(["--mode=pairwise"] if why == "asked for" else []))
    assert (done.status, done.json["mode"]) == (1, "pairwise")
    assert all(fall["reasons"][0]["text"] for fall in done.json["falls"])
    # The reasons came free. A judge with no logprobs is known by grading some items again.
    assert len({str(body) for body in work(lab.judge)}) == 40 + 4 * done.json["questions_judged"]


def test_a_judge_that_reasons_is_asked_not_to(lab, gate, monkeypatch):
    async def reasoning(request, body):
        if body.get("logprobs") and body.get("reasoning_effort") != "none":
            return lab.judge.dialect.rejected("logprobs")
        return None

    with Simulator(provider="openai", judge=True, intercept=reasoning).running() as lab.judge:
        for name, value in lab.judge.environment.items():
            monkeypatch.setenv(name, value)
        done = gate(lab.model("good"), "--judge=openai:thinker")
    assert (done.status, done.json["mode"]) == (0, "one-token")
    assert {body["reasoning_effort"] for body in work(lab.judge)} == {"none"}
    # With the check that it was sent before it was asked not to reason.
    assert done.json["spending"]["thinker"]["new"]["input_tokens"] == lab.judge.stats.input_tokens


def test_the_same_weights_cannot_be_compared(lab, gate):
    lab.server.weights["copy"] = "base"
    done = gate(lab.model("copy"))
    assert (done.status, work(lab.judge)) == (2, [])
    assert "same weights" in done.err


def test_no_earlier_gate_run_stands_in_for_a_broken_one(lab, gate):
    assert gate(f"nightly={lab.model('good')}", "--markdown=gate.md").status == 0
    assert gate("nightly=./no/such/folder", "--markdown=gate.md").status == 2
    assert (lab.home / "gate.md").read_text().startswith("## NOT COMPARED")
    assert lab.report().models["nightly"]["state"] == "failed"


def test_a_killed_gate_leaves_no_pass_behind_a_link(lab, gate):
    (lab.home / "gate.md").symlink_to(kept := lab.home / "kept.md")
    assert gate(lab.model("good"), "--markdown=gate.md").status == 0
    assert "PASSED" in kept.read_text()

    async def kill(request, body):
        process.kill()

    models = lab.model("base"), lab.model("good")
    lab.server.intercept = kill
    process = lab.start("gate", *models, *lab.arguments()[1:], "--markdown=gate.md")
    lab.finish(process)
    assert kept.read_text().startswith("## NOT COMPARED")


def test_an_outage_asks_for_another_run_which_then_decides(lab, gate):
    async def outage(request, body):
        if is_work(body) and len(work(lab.judge)) > 10:
            return web.json_response({"error": {"message": "insufficient_quota"}}, status=429)
        return None

    lab.judge.intercept = outage
    assert gate(lab.model("bad")).status == 3
    lab.judge.intercept = None
    assert gate(lab.model("bad")).status == 1


def test_an_early_pass_still_tests_the_empty_answers(lab, gate):
    async def silent(request, body):
        last = body["messages"][-1]["content"]
        if body["model"] == "good" and last.startswith("Shorten") and int(last[8:-1]) % 4 == 0:
            choice = {"message": {"content": ""}, "finish_reason": "stop"}
            return web.json_response({"choices": [choice]})
        return None

    lab.server.intercept = silent
    done = gate(lab.model("good"))
    failed = [test["name"] for test in done.json["tests"] if not test["passed"]]
    assert (done.status, failed) == (1, ["empty"])


def test_a_stored_label_may_be_the_baseline_and_gate_runs_are_listed(lab, gate):
    gate(f"nightly={lab.model('good')}")
    assert gate(f"nightly={lab.model('bad')}", baseline="base").status == 1
    shown = lab.command("report", lab.out, "--history=nightly", "--html=page.html")
    outcomes = [line.split()[2] for line in shown.out.splitlines() if line[:2] == "20"]
    assert outcomes[:2] == ["worse", "passed"]  # A narrow terminal gets the rest below.
    assert "The history of nightly" in (lab.home / "page.html").read_text()
    assert len(mtbench.report(lab.out, history="nightly").rows()) == 2


@pytest.mark.parametrize(
    "mistake", ["--alow-missing=1", "--tolerance=1", "--judge-extra={", "--limit"]
)
def test_a_mistyped_gate_is_on_record_and_spares_the_baseline(lab, gate, mistake):
    arguments = [f"nightly={lab.model('good')}", "--markdown=gate.md"]
    assert gate(*arguments).status == 0
    assert gate(*arguments, mistake, baseline="base").status == 2
    assert (lab.home / "gate.md").read_text().startswith("## NOT COMPARED")
    assert gate(*arguments, baseline="base").status == 0
    nights = mtbench.report(lab.out, history="nightly").nights
    assert [each.outcome for each in nights] == ["passed", "failed", "passed"]
    assert nights[0].source == lab.model("good") and nights[1].cause


def test_new_weights_under_the_baselines_label_break_the_line(lab, gate):
    gate(f"nightly={lab.model('good')}")
    lab.server.weights["base"] = "moved"
    gate(f"nightly={lab.model('good')}")
    assert [n.series for n in mtbench.report(lab.out, history="nightly").nights] == [0, 1]


def test_an_unfinished_baseline_is_refused_before_any_call(lab, gate):
    gate(lab.model("good"))
    for path in (lab.out / "results").glob("*.jsonl"):
        kept = [line for line in path.read_text().splitlines(True) if '"turn":2' not in line]
        path.write_text("".join(kept))
    lab.forget_requests()
    done = gate(lab.model("bad"), baseline="base")
    assert (done.status, lab.calls(), "unfinished" in done.err) == (2, (0, 0), True)


def test_scores_can_still_be_compared_after_a_gate_that_stopped_early(lab, gate):
    lab.run(lab.model("base"), lab.model("good"))
    assert gate(lab.model("good")).json["questions_judged"] < 40
    assert mtbench.compare(lab.out, "base", "good").passed


def test_a_dry_run_gives_the_most_calls_and_the_drop_that_it_can_catch(lab, gate):
    forecast = gate(lab.model("good"), "--dry-run").json
    assert {model["label"]: model["calls"] for model in forecast["models"]} == {
        "base": 80,
        "good": 80,
        "judge": 200,
    }
    assert 0.05 < forecast["detectable"] < 0.3
    assert (lab.calls(), rows(lab.out, "calls")) == ((0, 0), [])


def test_help_shows_each_functions_own_options():
    assert "run(models=(), *, on_progress=None" in pydoc.plaintext.document(mtbench.run)
    assert "judge_effort: The judge's reasoning effort." in mtbench.run.__doc__
    assert {"baseline", "candidate", "win_rate_tolerance"} <= {
        *inspect.signature(mtbench.gate).parameters
    }
    assert "best" not in inspect.signature(mtbench.gate).parameters
