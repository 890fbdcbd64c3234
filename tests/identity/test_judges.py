"""Two judges never meet in one score or comparison."""

import asyncio
import itertools
import shutil
from unittest.mock import AsyncMock, patch

import pytest
from aiohttp import web

import mtbench
from benchmarks.simulator import Simulator
from mtbench_backends.activity import Activity
from mtbench_backends.calls import Reply
from mtbench_backends.model.function import FunctionModel
from mtbench_backends.network import Network
from mtbench_backends.settings import ModelSettings
from tests.identity.quirks import BF16, Quirks
from tests.lab import failing_work, is_work, rows, work, write_benchmark

KINDS = ["noisy", "no logprobs", "openai", "anthropic"]


@pytest.fixture
def judging(lab, monkeypatch, request):
    """A judge that shows no sure sign of identity, and a way to run with it."""
    kind = request.param
    served = kind in ("noisy", "no logprobs")
    with Simulator(provider="vllm" if served else kind, judge=True).running() as lab.judge:
        for name, value in lab.judge.environment.items():
            monkeypatch.setenv(name, value)
        lab.judge.logprobs = kind == "noisy"
        written = f"judge@{lab.judge.url}" if served else f"{kind}:judge"
        quirks = Quirks(lab.judge, noise=BF16, wanders=True, off_by_one=0.2)
        yield quirks, lambda *models: lab.run(*models, f"--judge={written}")


def judges_in(lab):
    return {
        row["protocol"]["judge"] for row in rows(lab.out, "results") if row["kind"] == "grading"
    }


@pytest.mark.parametrize("judging", KINDS, indirect=True)
def test_a_judge_that_turns_lenient_cannot_pass_a_worse_model(lab, judging):
    judge, run = judging
    write_benchmark(lab.questions.parent, count=40)
    lab.server.quality = {"base": 6, "nightly": 5.1}
    before = run(lab.model("base")).models["base"]["score"]
    judge.leniency = 0.9
    done = run(lab.model("nightly"))
    assert done.status == 0
    assert "now gives different verdicts" in done.err
    assert lab.report().models["base"]["score"] > before + 0.6
    assert lab.command("compare", lab.out, "base", "nightly").status == 1


@pytest.mark.parametrize("judging", KINDS, indirect=True)
def test_a_judges_ordinary_noise_costs_a_few_judgments_and_a_rerun_none(lab, judging):
    _, run = judging
    write_benchmark(lab.questions.parent, count=40)
    run(lab.model("base"))
    lab.forget_requests()
    assert run(lab.model("nightly")).status == 0
    assert 80 < len(work(lab.judge)) <= 80 + 32
    assert len(judges_in(lab)) == 1
    lab.forget_requests()
    assert run(lab.model("base"), lab.model("nightly")).status == 0
    assert lab.calls() == (0, 0)


@pytest.mark.parametrize("judging", ["openai"], indirect=True)
def test_a_slow_drift_adds_up_until_it_shows(lab, judging):
    judge, run = judging
    for night in range(4):
        judge.leniency = 0.3 * night
        assert run(lab.model(f"night-{night}")).status == 0
    assert len(judges_in(lab)) == 2


@pytest.mark.parametrize("when", [0, 10])
@pytest.mark.parametrize("revision", ["", "#1"])
def test_replies_that_name_a_new_model_have_both_sides_judged_again(lab, judge, revision, when):
    written = f"--judge=judge@{lab.judge.url}{revision}"
    lab.run(lab.model("base"), written)
    judge.after(when, named="judge-2027")
    lab.forget_requests()
    done = lab.run(lab.model("nightly"), written)
    assert done.status == 0
    assert "as judge-2027" in done.err
    assert len(work(lab.judge)) == 32 + when  # The reply that told us is not paid for again.
    assert lab.command("compare", lab.out, "base", "nightly", "--tolerance=9").status == 0
    lab.forget_requests()
    assert lab.run(lab.model("base"), lab.model("nightly"), written).status == 0
    assert lab.calls() == (0, 0)


def test_a_name_that_flaps_is_several_judges(lab, judge):
    names = itertools.cycle(["east", "west"])
    judge.before = lambda body: setattr(judge, "named", next(names) if is_work(body) else "")
    done = lab.run(lab.model())
    assert done.status == 2
    assert "several models answer" in done.err
    assert lab.report().models["a"]["score"] is None


def test_a_function_whose_replies_name_a_new_model_is_a_new_judge(lab):
    async def grade(request):
        return Reply(f"Rating: [[{rating}]]", model=f"version-{rating}")

    options = lab.options | {"judge": mtbench.Function(grade, "mine", revision="1")}
    for rating, name in ((4, "base"), (6, "nightly")):  # noqa: B007
        assert mtbench.run(lab.model(name), **options).complete
    assert {model.score for model in mtbench.report(lab.out).models.values()} == {6}


def test_new_judge_weights_judge_again(lab):
    lab.run(lab.model())
    lab.judge.weights["judge"] = "retrained"
    lab.run(lab.model())
    assert lab.calls() == (16, 32)


@pytest.mark.parametrize(
    ("noise", "logprobs", "change"),
    [
        (0, True, {"weights": {"judge": "retrained"}}),
        (0, True, {"steps": 10, "leniency": 1}),
        (BF16, True, {"leniency": 2}),
        (0, False, {"leniency": 2}),
    ],
)
def test_a_judge_that_changes_in_mid_run_judges_everything_again(
    lab, judge, noise, logprobs, change
):
    judge.noise, lab.judge.logprobs = noise, logprobs
    judge.after(12, **change)
    done = lab.run(lab.model(), "--judge-concurrency=1")
    lab.out = lab.home / "fresh"
    assert done.status == 0
    assert done.models["a"]["score"] == lab.run(lab.model()).models["a"]["score"]


def test_a_failed_answer_still_counts_once_a_changed_judge_has_begun_again(lab, judge):
    judge.after(8, weights={"judge": "stand-in"}, leniency=3)
    fail, first, seen = failing_work(lab.server), [], []

    async def one_question_fails(request, body):
        if is_work(body) and not first:
            first.append(body["messages"])
        return await fail(request, body) if [body["messages"]] == first else None

    lab.server.intercept = one_question_fails
    report = mtbench.run(lab.model(), **lab.options, concurrency=1, on_progress=seen.append)
    assert "has changed" in str(report.notices)
    assert (report.complete, seen[-1].failed) == (False, 2)


def test_a_judge_that_comes_back_does_not_inherit_its_stand_ins_verdicts(lab, judge):
    judge.after(8, weights={"judge": "stand-in"}, leniency=3)
    lab.run(lab.model())
    lab.judge.weights["judge"], judge.leniency = "judge", 0
    again = lab.run(lab.model())
    lab.out = lab.home / "fresh"
    assert again.models["a"]["score"] == lab.run(lab.model()).models["a"]["score"]


def test_judges_of_two_folders_are_one_only_on_proof(lab, judge):
    def compared():
        shutil.rmtree(lab.home / "first", ignore_errors=True)
        shutil.rmtree(lab.home / "second", ignore_errors=True)
        for name in ("first", "second"):
            lab.out = lab.home / name
            lab.run(lab.model(name))
        sides = [f"{lab.home / 'first'}:first", "second"]
        return lab.command("compare", lab.out, *sides, "--tolerance=9").status

    assert compared() == 0
    lab.judge.logprobs = False
    assert compared() == 2


@pytest.mark.parametrize("judging", ["openai"], indirect=True)
@pytest.mark.parametrize(("revision", "status"), [("", 2), ("#1", 0)])
def test_a_providers_judge_of_two_folders_needs_the_users_word(lab, judging, revision, status):
    for name in ("first", "second"):
        lab.out = lab.home / name
        lab.run(lab.model(name), f"--judge=openai:judge{revision}")
    done = lab.command("compare", lab.out, f"{lab.home / 'first'}:first", "second", "--tolerance=9")
    assert (done.status, "same model in both" in done.err) == (status, bool(status))


def test_two_judges_that_cannot_be_probed_are_told_apart_by_label(lab):
    lab.judge.logprobs = False
    for label in ("one", "two", "one"):
        lab.run(lab.model(), f"--judge={label}=default@{lab.judge.url}")
    assert len(judges_in(lab)) == 2
    assert sum(row["identity"].startswith("server:default") for row in rows(lab.out, "calls")) == 32


def test_a_format_1_judge_that_could_not_be_probed_keeps_its_judgments(lab):
    """It was known by its name alone, with no row under `revisions/`."""

    async def grade(request):
        async with Network(Activity()) as network:
            return await network.server("judge", lab.judge.url, ModelSettings())(request)

    lab.judge.logprobs, function = False, mtbench.Function(grade, "judge")
    with patch.object(FunctionModel, "identify", AsyncMock(return_value="server:judge")):
        mtbench.run(lab.model("base"), **lab.options | {"judge": function})
    lab.forget_requests()
    assert lab.run(lab.model("base"), lab.model("nightly")).status == 0
    assert judges_in(lab) == {"server:judge"}
    assert len(work(lab.judge)) < 32


def killed_at_the_probe_after(lab, judge, verdicts, *arguments):
    async def intercept(request, body):
        if judge.worked >= verdicts and not is_work(body):
            process.kill()
            await asyncio.sleep(60)
        return await judge(request, body)

    lab.judge.intercept = intercept
    process = lab.start(*lab.arguments(*arguments, "--judge-concurrency=1"))
    assert lab.finish(process).status < 0
    lab.judge.intercept = judge


@pytest.mark.parametrize(
    ("noise", "logprobs", "change"),
    [(0.0, False, {"weights": {"judge": "new"}, "leniency": 1}), (BF16, True, {"leniency": -3})],
)
def test_a_new_judge_does_not_confirm_the_verdicts_that_it_gave_in_a_killed_run(
    lab, judge, noise, logprobs, change
):
    judge.noise, lab.judge.logprobs = noise, logprobs
    judge.after(10, **change)
    killed_at_the_probe_after(lab, judge, 16, lab.model())
    resumed = lab.run(lab.model())
    lab.out = lab.home / "fresh"
    assert resumed.models["a"]["score"] == lab.run(lab.model()).models["a"]["score"]


def test_a_noisy_judge_that_returns_does_not_confirm_a_more_lenient_ones_verdicts(lab, judge):
    write_benchmark(lab.home / "bench", count=16)
    judge.noise, judge.wanders, lab.server.quality = BF16, True, {"a": 5.0}
    lab.run(lab.model(), "--limit=6")
    judge.worked = 0
    judge.after(8, leniency=1)  # Once it has regraded.
    killed_at_the_probe_after(lab, judge, 26, lab.model())
    judge.before, judge.leniency = None, 0
    resumed = lab.run(lab.model())
    lab.out = lab.home / "fresh"
    assert resumed.models["a"]["score"] == lab.run(lab.model()).models["a"]["score"]


def test_answers_that_were_asked_again_across_a_restart_are_not_stored(lab):
    write_benchmark(lab.home / "bench", count=24)
    lab.server.logprobs, lab.server.quality = False, {"worse": 1.0, "a": 9.0}
    clean, calls = lab.run(lab.model()).models["a"]["score"], itertools.count(1)

    async def restart_twice(request, body):
        if is_work(body) and (weights := {1: "worse", 7: "a"}.get(next(calls))):
            lab.server.weights["a"] = weights
            request.transport.abort()
            return web.Response()
        return None

    lab.server.intercept = restart_twice
    assert lab.run(lab.model()).models["a"]["score"] == clean
