"""Stopping a run in every way that happens, and running it again."""

import asyncio
import resource
import shlex
import shutil
import signal
import time

import pytest

from benchmarks.simulator import Hosted
from mtbench.folder.store import RunFolder
from tests.lab import is_work, rows, work, write_benchmark


def stall_after(simulator, count):
    async def stall(request, body):
        if is_work(body) and len(work(simulator)) > count:
            await asyncio.sleep(60)

    simulator.intercept = stall


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_loses_only_calls_in_flight(lab, number):
    stall_after(lab.server, 10)
    process = lab.start(*lab.arguments(lab.model()))
    wait_until(lambda: len(rows(lab.out, "calls")) == 20)
    process.send_signal(number)
    stopped = lab.finish(process)
    if number != signal.SIGKILL:
        assert stopped.status == 128 + number
        assert stopped.err.splitlines()[-1].startswith(f"mtbench run {lab.model()} --judge")
    partial = lab.report()
    assert (partial.status, partial.json["complete"]) == (0, False)

    lab.server.intercept = None
    lab.forget_requests()
    assert lab.run(lab.model()).status == 0
    # A kill leaves no time for a last probe, so three replies of each server are checked instead.
    assert lab.calls() == ((9, 9) if number == signal.SIGKILL else (6, 6))
    assert sum(row["kind"] == "plan" for row in rows(lab.out, "results")) == 1


def test_torn_and_repeated_lines_spoil_nothing(lab):
    first = lab.run(lab.model())
    for path in [*lab.out.glob("calls/*"), *lab.out.glob("results/*")]:
        lines = path.read_bytes().splitlines(keepends=True)
        path.write_bytes(b"".join([*lines[:5], b"\x00\xff\n", *lines[4:]])[:-40])
    lab.forget_requests()
    again = lab.run(lab.model())
    assert (again.status, again.models["a"]["score"]) == (0, first.models["a"]["score"])
    assert "incomplete or unreadable" in again.err
    assert lab.calls() == (0, 1)


def test_a_full_disk_stops_the_spending_and_loses_nothing_written(lab):
    def fill_up():
        resource.setrlimit(resource.RLIMIT_FSIZE, (12_000, 12_000))

    done = lab.run(lab.model(), "--concurrency=1", "--judge-concurrency=1", preexec_fn=fill_up)
    assert done.status == 3
    assert "cannot write" in done.err and "Every reply so far is saved" not in done.err
    written = len(rows(lab.out, "calls"))
    assert 0 < written <= sum(lab.calls()) <= written + 2
    lab.forget_requests()
    assert lab.run(lab.model()).status == 0
    assert len(rows(lab.out, "calls")) == 32
    assert sum(lab.calls()) <= 32 - written + 6  # With those that check the last stored replies.


@pytest.mark.slow
def test_a_low_limit_on_open_files_loses_no_reply(lab):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (96, 96))

    write_benchmark(lab.home / "bench", 100)
    lab.server.pace = lab.judge.pace = Hosted(0.3, 1e6)
    assert lab.run(lab.model("a"), judge=False).status == 0
    judged = lab.command("run", "--judge", lab.options["judge"], "--out", lab.out, preexec_fn=limit)
    assert (judged.status, lab.calls()) == (0, (200, 200)), judged.err
    both = lab.run(lab.model("b"), preexec_fn=limit)
    assert (both.status, lab.calls()) == (0, (400, 400)), both.err


@pytest.mark.parametrize("command", ["run", "gate"])
@pytest.mark.slow
def test_the_last_line_of_an_unfinished_command_finishes_it(lab, command):
    async def no_capacity(request, body):
        return lab.judge.error("overloaded")

    write_benchmark(lab.home / "bench", 40)
    (lab.home / "my config.toml").write_text("[model.b]\nextra = {top_k = 5}\n")
    lab.server.quality, lab.judge.intercept = {"a": 4, "b": 8}, no_capacity
    options = "--config=my config.toml", "--system=-Don't.", "--wait=0"
    stopped = lab.command(command, *lab.arguments(lab.model("a"), lab.model("b"), *options)[1:])
    assert stopped.status == 3
    lab.judge.intercept = None
    program, *arguments = shlex.split(stopped.err.splitlines()[-1])
    done = lab.command(*arguments)
    assert (program, done.status, len(work(lab.server))) == ("mtbench", 0, 160), done.err
    assert done.json["status"] == 0
    assert {body["messages"][0]["content"] for body in work(lab.server)} == {"-Don't."}


@pytest.mark.parametrize(
    ("config", "option"),
    [
        ("", '--judge-extra={"user": "Zoë\'s", "top_k": 5}'),
        ("", '--judge-headers={"x-team": "$TEAM"}'),
        ('judge_headers = {x-team = "hunter22"}', "--samples=1"),
        ("samples = 2", "--samples=1"),
    ],
)
@pytest.mark.slow
def test_the_last_line_has_every_harmless_setting(lab, monkeypatch, config, option):
    async def no_capacity(request, body):
        return lab.judge.error("overloaded")

    monkeypatch.setenv("TEAM", "hunter22")
    (lab.home / "run.toml").write_text(config)
    arguments = lab.model(), "--wait=0", "--config=run.toml", option
    lab.judge.headers = {"x-team": "hunter22"} if "x-team" in config + option else {}
    lab.judge.intercept = no_capacity
    stopped = lab.run(*arguments)
    assert stopped.status == 3 and "hunter22" not in stopped.err
    lab.judge.intercept = None
    program, *last_line = shlex.split(stopped.err.splitlines()[-1])
    assert (program, lab.command(*last_line).status) == ("mtbench", 0)
    lab.forget_requests()
    assert (lab.run(*arguments).status, lab.calls()) == (0, (0, 0))
    assert {row["expected"] for row in rows(lab.out, "results") if "expected" in row} == {16}


@pytest.mark.parametrize(
    "secret",
    [
        '--judge-headers={"X-Key": "hunter22"}',
        '--judge-extra={"api_key": "hunter22"}',
        '--judge-extra={"gateway": {"auth": "hunter22"}}',
        '--judge-extra={"account": "sk-hunter22hunter22hunter22"}',
        '--judge-headers={"x-team": "hunter22"}',
        "--judge={url}?key=hunter22",
        "--vllm-args=--api-key hunter22",
    ],
)
@pytest.mark.slow
def test_a_command_that_holds_a_secret_is_not_printed(lab, secret):
    async def no_capacity(request, body):
        return lab.judge.error("overloaded")

    lab.judge.intercept = no_capacity
    stopped = lab.run(lab.model(), "--wait=0", secret.replace("{url}", lab.options["judge"]))
    assert stopped.status == 3 and "hunter22" not in stopped.err + stopped.out
    assert stopped.err.endswith("To resume, run the same command again.\n")


def test_jobs_share_a_folder(lab):
    jobs = [lab.start(*lab.arguments(lab.model(name))) for name in "aab"]
    alone = {}
    for done in map(lab.finish, jobs):
        assert done.status == 0
        alone |= {label: (model["score"], 16) for label, model in done.models.items()}
    assert {k: (m["score"], m["judged"]) for k, m in lab.report().models.items()} == alone
    assert lab.command("compare", lab.out, "a~1", "a").status == 2


def test_a_job_that_has_confirmed_its_answers_ignores_that_another_has_begun_them(lab):
    async def begin_elsewhere(request, body):
        if is_work(body):
            lab.judge.intercept, other = None, RunFolder(lab.out)
            plan = other.plans["a"][-1]
            while plan.id in other.in_progress:
                await asyncio.sleep(0.01)
            other.in_progress.add(plan.id)

    lab.judge.intercept = begin_elsewhere
    assert lab.run(lab.model()).status == 0
    assert lab.report().models["a"]["state"] == "failed"  # The other has yet to confirm its own.


def test_folders_merge_by_copying(lab):
    lab.run(lab.model("a"))
    first, lab.out = lab.out, lab.home / "second"
    lab.run(lab.model("b"))
    assert lab.command("compare", lab.out, f"{first}:a", "b", "--tolerance=9").status == 0
    shutil.copytree(first, lab.out, dirs_exist_ok=True)
    lab.forget_requests()
    assert lab.run(lab.model("a"), lab.model("b")).status == 0
    assert lab.calls() == (0, 0)


def test_rows_from_a_newer_release_are_refused_and_not_skipped(lab):
    lab.run(lab.model())
    (lab.out / "results" / "later.jsonl").write_text('{"kind": "novel", "v": 3}\n')
    done = lab.report()
    assert done.status == 2
    assert "later.jsonl:1 is from a newer mtbench" in done.err


def test_after_a_merge_each_verdict_stands_with_the_answer_that_it_judged(lab):
    lab.run(lab.model() + "#r")
    shown = lab.command("show", lab.out, 1, "a", "--json").json
    first, lab.out = lab.out, lab.home / "second"
    lab.server.weights["a"] = "other luck"
    lab.run(lab.model() + "#r", judge=False)
    shutil.copytree(first, lab.out, dirs_exist_ok=True)
    assert lab.command("show", lab.out, 1, "a", "--json").json == shown
