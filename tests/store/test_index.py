"""An index may make a folder quicker to open. Nothing may make it give other rows."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mtbench
from mtbench_backends.activity import Activity
from mtbench_backends.calls import Reply, Request
from mtbench_backends.store import index
from mtbench_backends.store.journal import Journal, key_of
from tests.lab import rows

PROMPTS = "abcdef"


@pytest.fixture(autouse=True, scope="module")
def every_folder_is_large():
    with patch.multiple(index, INDEX_FROM=1, _MANY_VISITS=2):
        yield


def request(prompt):
    return Request([{"role": "user", "content": prompt}], 0.0, 9)


def night(folder, prompts, text="x"):
    journal = Journal(folder)
    for prompt in prompts:
        journal.write(key_of("m", {}, request(prompt)), "m", request(prompt), Reply(prompt + text))
    return journal


def contents(folder):
    journal = Journal(folder, activity := Activity())
    found = [journal.find_all(key_of("m", {}, request(prompt))) for prompt in PROMPTS]
    return found, list(journal.replies_of("m", {})), len(activity.notices)


def without_index(folder):
    with TemporaryDirectory() as home:
        shutil.copytree(folder, Path(home, "copy"), ignore=shutil.ignore_patterns("index"))
        return contents(Path(home, "copy"))


def flip_a_bit(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


MISHAPS = {
    "torn": ("*.jsonl", lambda data, at: data[:at]),
    "grown": ("*.jsonl", lambda data, at: data + data + b"\n" * 997),
    "crlf": ("*.jsonl", lambda data, at: data.replace(b"\n", b"\r\n")),
    "reordered": ("*.jsonl", lambda data, at: b"".join(reversed(data.splitlines(True)))),
    "deleted": ("*.jsonl", None),
    "index torn": ("index/*", lambda data, at: data[:at]),
    "index damaged": ("index/*", flip_a_bit),
    "index deleted": ("index/*", None),
}
steps = st.tuples(
    st.sampled_from([*["night"] * 6, "killed", "two jobs", "merged", *MISHAPS]),
    st.text(PROMPTS, min_size=1, max_size=4),
    st.floats(0, 0.999),
)


@settings(derandomize=True, deadline=None, database=None, max_examples=30)
@given(st.lists(steps, min_size=3, max_size=10))
def test_whatever_happens_the_rows_are_those_of_the_files(history):
    with TemporaryDirectory() as home:
        folder = Path(home, "calls")
        for number, (event, prompts, share) in enumerate([("night", "ab", 0)] * 2 + history):
            if event == "night":
                night(folder, prompts, str(number)).close()
            elif event == "killed":
                night(folder, prompts)._file.close()
            elif event == "two jobs":
                for job in [night(folder, prompts), night(folder, prompts[::-1], "y")]:
                    job.close()
            elif event == "merged":
                for _ in range(2):
                    night(Path(home, str(number)), prompts, "z").close()
                shutil.copytree(Path(home, str(number)), folder, dirs_exist_ok=True)
            elif files := [f for f in sorted(folder.glob(MISHAPS[event][0])) if f.stat().st_size]:
                file, change = files[int(share * len(files))], MISHAPS[event][1]
                data = file.read_bytes()
                file.write_bytes(change(data, int(share * len(data)))) if change else file.unlink()
            assert contents(folder) == without_index(folder)


def test_an_index_that_goes_while_it_is_open_is_done_without(tmp_path):
    for prompts in ("ab", "cd", "ef"):
        night(tmp_path, prompts).close()
    journal = Journal(tmp_path)
    assert journal.find("no such key") is None
    journal._heads._index._database.close()  # As NFS answers once another job has replaced it.
    assert [row.reply.text[0] for _, row in journal.replies_of("m", {})] == list("fedcba")


def test_an_index_that_cannot_be_written_stops_nothing(tmp_path):
    (tmp_path / "index").write_text("in the way")
    for prompts in ("ab", "cd"):
        night(tmp_path, prompts).close()
    assert len(contents(tmp_path)[1]) == 4


def files_in(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


def test_a_gate_run_reads_no_earlier_runs_answers_and_a_rerun_writes_nothing(lab):
    def run(night):
        return mtbench.run(
            [f"base={lab.model()}#1", f"new={lab.model('b')}#{night}"], **lab.options
        )

    for number in range(4):
        lab.server.weights["b"] = f"night {number}"
        last = run(number)
    assert [len(list((lab.out / kind / "index").iterdir())) for kind in ("calls", "results")] == [
        1,
        1,
    ]
    before = files_in(lab.out)
    lab.forget_requests()
    assert run(3).models["new"].score == last.models["new"].score
    assert lab.command("compare", lab.out, "base", "new~2").status in (0, 1)
    assert mtbench.dry_run(f"new={lab.model('b')}#1", **lab.options).models[0].cached_calls == 16
    assert (files_in(lab.out), lab.calls()) == (before, (0, 0))

    # Night 1's answers and verdicts are wiped where they stand, and only what needs them notices.
    path = sorted((lab.out / "results").glob("*.jsonl"))[1]
    path.write_bytes(path.read_bytes().replace(b'{"kind":"answer"', b'#"kind":"answer"'))
    assert not [notice for notice in run(3).notices if "skipped" in notice]
    assert "skipped 16" in lab.command("compare", lab.out, "base", "new~2").err


def test_a_models_replies_are_those_with_its_settings(lab):
    for effort in (None, "low"):
        report = mtbench.run(lab.model(), judge_effort=effort, **lab.options)
    journal = Journal(lab.out / "calls")
    (identity,) = {r["identity"] for r in rows(lab.out, "calls")} - {report.models["a"].identity}
    for own in ({}, {"effort": "low"}):
        efforts = [
            r.reply.sent.get("reasoning_effort") for _, r in journal.replies_of(identity, own)
        ]
        assert efforts == [own.get("effort")] * 16
