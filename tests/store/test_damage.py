"""A folder that cannot be read stops the run, and a damaged one crashes nothing."""

import contextlib
import json
import os
import re
from unittest.mock import patch

import pytest

import mtbench
from mtbench.cli import main
from mtbench_backends.errors import Error, Status, UsageError
from mtbench_backends.store.jsonl import digest
from tests.lab import rows


def unmounted(path):
    path.symlink_to(path.parent / "no-such-disk")


def a_file(path):
    path.write_text("")


def an_unreadable_file(path):
    (path / "20260101T000000000000-00000000.jsonl").mkdir(parents=True)


def forbidden(path):
    path.mkdir(0o300)
    if os.access(path, os.R_OK):
        pytest.skip("root may read anything")


@pytest.mark.parametrize("spoil", [unmounted, a_file, an_unreadable_file, forbidden])
@pytest.mark.parametrize("kind", ["calls", "results", "revisions"])
def test_a_folder_that_cannot_be_read_is_not_paid_for_again(lab, kind, spoil):
    score = mtbench.run(lab.model(), **lab.options).models["a"].score
    lab.forget_requests()
    (lab.out / kind).rename(lab.home / "aside")
    spoil(lab.out / kind)
    for command in (mtbench.run, mtbench.dry_run):
        with pytest.raises(Error, match=f"cannot read .*{kind}") as stopped:
            command(lab.model(), **lab.options)
        assert stopped.value.status == 2
    (lab.out / kind).rename(lab.home / "spoilt")
    (lab.home / "aside").rename(lab.out / kind)
    assert mtbench.run(lab.model(), **lab.options).models["a"].score == score
    assert lab.calls() == (0, 0)


def test_the_command_names_the_folder_that_it_cannot_read(lab):
    lab.out.mkdir()
    unmounted(lab.out / "calls")
    done = lab.run(lab.model())
    assert (done.status, lab.calls()) == (2, (0, 0))
    assert f"cannot read {lab.out / 'calls'}" in " ".join(done.err.split())


def command_line(*words):
    with patch("sys.argv", ["mtbench", *map(str, words)]):
        return main()


@pytest.mark.parametrize("wild", ["9" * 24, "-" + "9" * 24, "[" * 300 + "]" * 300, "[" * 99_999])
def test_no_number_or_nesting_in_a_row_is_a_crash(lab, wild):
    options = lab.options | {"limit": 1, "model": {"a": {"extra": {"top_k": 5}}}}
    mtbench.run(lab.model(), **options)
    stored = {path: path.read_text() for path in lab.out.glob("*/*.jsonl")}
    question = next(row["question"] for row in rows(lab.out, "results") if "question" in row)
    tried = set()
    for path, text in stored.items():
        for number in re.finditer(r'"(\w+)":\[?(?:"[^"]*",)*(-?\d[\d.e-]*)', text):
            kind = text[text.rfind("\n", 0, number.start()) + 1 :][:12]
            if (field := (path.parent.name, kind, number[1])) in tried:
                continue
            tried.add(field)
            path.write_text(text[: number.start(2)] + wild + text[number.end(2) :])
            for command in (
                lambda: command_line("report", lab.out, "--json"),
                lambda: command_line("report", lab.out),
                lambda: command_line("show", lab.out, question, "a", "--json"),
                lambda: mtbench.run(lab.model(), **options),
            ):
                with contextlib.suppress(Error):
                    assert command() != Status.BUG, field
            for each in lab.out.glob("*/*.jsonl"):
                each.write_text(stored[each]) if each in stored else each.unlink()
    assert len(tried) > 20


def test_any_json_has_a_digest_or_a_message():
    assert digest({"n": 10**24}) != digest({"n": 10**24 + 1})
    assert digest(json.loads("[" * 300 + "]" * 300)) != digest({1: "\ud83d"})
    with pytest.raises(UsageError, match="cannot be stored as JSON"):
        digest({1: 1, "a": 1})


@pytest.mark.parametrize(
    "damage", [lambda text: text[:50], lambda text: "", lambda t: t.replace("Describe 1", "Hum 1")]
)
def test_a_rerun_repairs_damaged_inputs(lab, damage):
    mtbench.run(lab.model(), **lab.options)
    lab.forget_requests()
    for path in (lab.out / "inputs").iterdir():
        path.write_text(damage(path.read_text()))
    with pytest.raises(UsageError, match="repeat the command that made it"):
        mtbench.show(lab.out, 1, "a")
    assert mtbench.run(lab.model(), **lab.options).complete
    assert mtbench.show(lab.out, 1, "a")
    assert lab.calls() == (0, 0)
