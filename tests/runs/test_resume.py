"""Stopping a run in every way that happens, and running it again."""

import asyncio
import resource
import shutil
import signal
import time

import pytest

from tests.runs.lab import is_work, rows, work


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
def test_row_13_a_stopped_run_loses_only_calls_in_flight(lab, number):
    stall_after(lab.server, 10)
    process = lab.start(*lab.arguments(lab.model()))
    wait_until(lambda: len(rows(lab.out, "calls")) == 20)
    process.send_signal(number)
    stopped = lab.finish(process)
    if number != signal.SIGKILL:
        assert stopped.status == 128 + number
        assert "same command" in stopped.err
    partial = lab.report()
    assert (partial.status, partial.json["complete"]) == (0, False)

    lab.server.intercept = None
    lab.forget_requests()
    assert lab.run(lab.model()).status == 0
    # A kill leaves no time for a last probe, so three replies of each server are checked instead.
    assert lab.calls() == ((9, 9) if number == signal.SIGKILL else (6, 6))
    assert sum(row["kind"] == "plan" for row in rows(lab.out, "results")) == 1


def test_row_14_torn_and_repeated_lines_spoil_nothing(lab):
    first = lab.run(lab.model())
    for path in [*lab.out.glob("calls/*"), *lab.out.glob("results/*")]:
        lines = path.read_bytes().splitlines(keepends=True)
        path.write_bytes(b"".join([*lines[:5], b"\x00\xff\n", *lines[4:]])[:-40])
    lab.forget_requests()
    again = lab.run(lab.model())
    assert (again.status, again.models["a"]["score"]) == (0, first.models["a"]["score"])
    assert "torn or unreadable" in again.err
    assert lab.calls() == (0, 1)


def test_a_full_disk_stops_the_spending_and_loses_nothing_written(lab):
    def fill_up():
        resource.setrlimit(resource.RLIMIT_FSIZE, (12_000, 12_000))

    done = lab.run(lab.model(), "--concurrency=1", "--judge-concurrency=1", preexec_fn=fill_up)
    assert done.status == 3
    assert "cannot write" in done.err
    written = len(rows(lab.out, "calls"))
    assert 0 < written <= sum(lab.calls()) <= written + 2
    lab.forget_requests()
    assert lab.run(lab.model()).status == 0
    assert len(rows(lab.out, "calls")) == 32
    assert sum(lab.calls()) <= 32 - written + 6  # With those that check the last stored replies.


def test_jobs_share_a_folder(lab):
    jobs = [lab.start(*lab.arguments(lab.model(name))) for name in "aab"]
    alone = {}
    for done in map(lab.finish, jobs):
        assert done.status == 0
        alone |= {label: (model["score"], 16) for label, model in done.models.items()}
    assert {k: (m["score"], m["judged"]) for k, m in lab.report().models.items()} == alone
    assert lab.command("compare", lab.out, "a~1", "a").status == 2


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
