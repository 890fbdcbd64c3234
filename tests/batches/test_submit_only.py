"""A run that submits and leaves must end, also on a server that never repeats itself."""

import time

import pytest

from mtbench.folder.store import RunFolder
from mtbench.running import submitted
from tests.batches.desk import HOURS, ITEMS
from tests.identity.quirks import BF16, Quirks
from tests.runs.lab import work, write_benchmark


@pytest.fixture
def noisy(desk):
    return Quirks(desk.server, noise=BF16, wanders=True)


def submit(desk, model=None):
    return desk.run(model or desk.model(), "--submit-only")


@pytest.mark.parametrize("by", ["the same command", "the last line"])
def test_it_ends_with_one_batch_and_the_next_run_answers_afresh(desk, noisy, by):
    again = desk.last_line_of if by == "the last line" else lambda _: submit(desk)
    runs = desk.until_it_ends(lambda: submit(desk), again)
    assert [run.status for run in runs] == [3, 0] and runs[-1].json["complete"]
    assert (desk.sizes(), len(work(desk.server))) == ([ITEMS], ITEMS)
    assert (submit(desk).status, len(work(desk.server))) == (3, 2 * ITEMS)


@pytest.mark.parametrize("by", ["the same command", "the last line"])
def test_the_gate_ends_too(desk, noisy, by):
    write_benchmark(desk.home / "bench", 40)
    desk.server.quality = {"a": 8, "b": 4}

    def gate(*_):
        return desk.gate(desk.model("a"), f"new={desk.model('b')}", "--submit-only")

    runs = desk.until_it_ends(gate, desk.last_line_of if by == "the last line" else gate)
    assert (runs[-1].status, len(work(desk.server))) == (1, 160)


def test_other_weights_or_another_label_are_answered_afresh(desk, noisy):
    desk.batches.seconds = HOURS
    submit(desk)
    submit(desk, f"later={desk.model()}")
    assert len(work(desk.server)) == 2 * ITEMS
    desk.server.weights["a"], noisy.noise = "other weights", 0
    submit(desk)
    assert len(work(desk.server)) == 3 * ITEMS


def test_the_last_line_collects_when_the_server_has_gone(desk, noisy):
    desk.submitted()

    async def gone(request, body):
        return desk.server.error("overloaded")

    desk.server.intercept = gone
    stuck = submit(desk)
    assert stuck.status == 3
    assert (desk.last_line_of(stuck).status, desk.sizes()) == (0, [ITEMS])


def test_a_login_is_not_printed(desk, noisy):
    desk.batches.seconds = HOURS
    left = submit(desk, desk.model().replace("://", "://me:hunter22@"))
    assert left.status == 3 and "hunter22" not in left.err + left.out
    last = left.err.splitlines()[-1]
    assert "run the same command again, and add #" in last and last.endswith(desk.model())


def test_answers_that_nobody_collected_for_weeks_are_not_kept(tmp_path, monkeypatch):
    with RunFolder(tmp_path) as folder:
        submitted.record_submitted(folder, "a", "a@url", "rev")
        assert submitted.submitted_revision(folder, "a", "a@url") == "rev"
        later = time.time() + 14 * 86_400
        monkeypatch.setattr(time, "time", lambda: later)
        assert submitted.submitted_revision(folder, "a", "a@url") == ""
