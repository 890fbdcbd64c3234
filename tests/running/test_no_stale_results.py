"""A result never outlives what it stands on: its run, its answers or its judge."""

import shutil
import signal
import threading

import pytest
from aiohttp import web

import mtbench
from benchmarks.simulator import Simulator
from tests.lab import work


def gate(lab, candidate="nightly"):
    return lab.command("compare", lab.out, "base", candidate, "--tolerance=9")


@pytest.mark.parametrize(
    "broken",
    [
        ["nightly=./no/such/folder"],
        ["nightly=a@not a url"],
        ["nightly="],
        ["nightly=x@{url}", "--sampels=2"],
        ["nightly=x@{url}", "--judge-tpm=many"],
        ["nightly=x@{url}", "--judge=typo:x"],
    ],
)
def test_every_reader_shows_that_the_last_run_failed(lab, broken):
    good = [lab.model("base"), f"nightly={lab.model('x')}"]
    lab.run(*good)
    assert lab.run(*(word.format(url=lab.server.url) for word in broken)).status == 2
    assert [gate(lab).status, gate(lab, "nightly~0").status] == [2, 0]
    report = mtbench.report(lab.out, html=lab.home / "page.html")
    assert (report.complete, report.models["nightly"].state) == (False, "failed")
    assert report.groups[0].ranking == ["base"]
    assert "The last run of nightly failed" in (lab.home / "page.html").read_text()
    for command in (["report", lab.out], ["show", lab.out, 1, "nightly"]):
        assert "The last run of nightly failed" in lab.command(*command).out
    assert all(row["failed"] for row in mtbench.items(lab.out, only="nightly"))
    lab.run(*good)
    assert gate(lab).status == 0


def test_a_config_file_with_a_mistake_still_marks_its_model_as_failed(lab):
    lab.run(lab.model("base"), lab.model("nightly"))
    (lab.home / "night.toml").write_text(
        f'models = ["{lab.model("nightly")}"]\nout = "{lab.out}"\nsampels = 2\n'
    )
    assert lab.command("run", "--config=night.toml").status == gate(lab).status == 2
    assert lab.run().status == 2  # Nor does judging the stored answers revive it.


def test_a_training_run_that_is_gone_takes_its_checkpoints_with_it(lab):
    lab.run(lab.model("base"), f"sft/checkpoint-1={lab.model('x')}")
    assert lab.run("sft=./no/such/run").status == gate(lab, "sft/checkpoint-1").status == 2
    assert lab.run(f"sft={lab.model('x')}").status == gate(lab, "sft/checkpoint-1").status == 0


def test_a_run_that_is_killed_before_it_knows_its_weights_has_failed_too(lab):
    lab.run(lab.model("base"), lab.model("nightly"))
    asked = threading.Event()

    async def loading(request, body):
        asked.set()
        return web.Response(status=503)

    lab.server.intercept = loading
    process = lab.start(*lab.arguments(lab.model("nightly")))
    assert asked.wait(100)
    process.send_signal(signal.SIGKILL)
    lab.finish(process)
    assert gate(lab).status == 2


def test_answers_whose_judge_never_began_are_not_a_finished_result(lab):
    lab.judge.models = {"another"}
    assert lab.run(lab.model()).status == 2
    assert not lab.report().json["complete"]
    lab.judge.models = None
    assert lab.run(lab.model()).status == lab.report().json["status"] == 0


def test_a_verdict_belongs_to_the_text_that_it_judged(lab):
    lab.server.quality = {"a": 9, "unlucky": 2}
    assert lab.run(lab.model() + "#same").models["a"]["score"] > 7
    shutil.rmtree(lab.out / "calls")
    lab.server.weights["a"] = "unlucky"
    lab.run(lab.model() + "#same", judge=False)
    assert lab.report().models["a"]["score"] is None
    assert lab.run(lab.model() + "#same").models["a"]["score"] < 4


def test_a_new_judge_also_judges_the_stored_baseline_and_the_previous_result(lab):
    lab.run(lab.model("base"), lab.model("nightly"))
    lab.judge.weights["judge"], lab.server.weights["nightly"] = "lenient", "next"
    lab.forget_requests()
    done = lab.run(lab.model("nightly"))
    assert (done.status, list(done.models), lab.calls()) == (0, ["nightly"], (16, 48))
    for before in ("base", "nightly~1"):
        assert lab.command("compare", lab.out, before, "nightly", "--tolerance=9").status == 0


def test_equal_weights_play_no_game_against_each_other(lab):
    lab.server.weights = {"last": "w", "final": "w"}
    lab.server.quality = {"w": 3, "other": 8}
    done = lab.run(*map(lab.model, ("last", "final", "other")), "--all-pairs")
    assert (done.status, len(work(lab.judge))) == (0, 32)
    assert [done.models[label]["games"] for label in ("last", "final", "other")] == [16] * 3


def test_a_trial_does_not_hide_the_whole_result(lab):
    whole = lab.run(lab.model("a")).models["a"]
    assert lab.run(lab.model("a"), lab.model("b"), "--limit=4").models["a"]["judged"] == 8
    assert lab.report().models["a"] == whole
    assert lab.command("compare", lab.out, "a", "b", "--tolerance=9").status == 0
    lab.server.weights["a"] = "new"
    lab.run(lab.model("a"), "--limit=4")
    judged = {label: model["judged"] for label, model in lab.report().models.items()}
    assert (judged.pop("a"), judged.pop("b"), list(judged.values())) == (8, 8, [16])


def test_two_judges_stand_side_by_side(lab):
    with Simulator(judge=True).running() as second:
        judges = [f"--judge=one@{lab.judge.url}", f"--judge=two@{second.url}"]
        done = lab.run(lab.model("a"), lab.model("b"), *judges)
    assert (done.status, lab.calls(), len(work(second))) == (0, (32, 32), 32)
    assert list(done.json["by_judge"]) == ["one", "two"]
    assert done.models == done.json["by_judge"]["one"]["models"]
    assert "the judges side by side" in lab.command("report", lab.out).out
    twice = lab.command("compare", lab.out, "a", "b", "--judge=one", "--judge=two")
    assert (twice.status, "--judge is given twice" in twice.err) == (2, True)


def test_a_result_says_where_it_came_from_without_any_login(lab):
    url = lab.server.url.replace("://", "://me:hunter2pass@") + "?token=t0ps3cret"
    extra = '--judge-extra={"user": "s3cret-user"}'
    origin = lab.run(f"a@{url}", "--system=Be brief.", extra).models["a"]["provenance"]
    assert (origin["source"], origin["system"]) == (lab.model(), "Be brief.")
    assert origin["command"].startswith(f"mtbench run {lab.model()} --judge ")
    shown = lab.command("report", lab.out, "--markdown=report.md").out
    assert "Be brief." in shown and origin["date"][:10] in shown
    assert "| Model | Source | Date (UTC)" in (lab.home / "report.md").read_text()
    stored = b"".join(path.read_bytes() for path in lab.out.rglob("*.json*")).decode()
    assert "hunter2" not in stored + shown and "t0ps3cret" not in stored + shown
    assert "s3cret-user" not in shown


def test_greedy_samples_that_repeat_are_judged_once(lab):
    async def parrot(request):
        return request.messages[-1]["content"]

    report = mtbench.run(parrot, samples=3, **lab.options)
    assert (report.models["parrot"].judged, len(work(lab.judge))) == (48, 16)


def test_items_can_carry_their_words(lab):
    lab.run(lab.model())
    assert "answer" not in mtbench.items(lab.out)[0]
    row = mtbench.items(lab.out, text=True)[1]
    assert (row["question_text"], row["turn"]) == ("Shorten 1.", 2)
    assert "(quality" in row["answer"] and row["reasons"].endswith(f"[[{row['score']:g}]]")
