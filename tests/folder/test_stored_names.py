"""Names in the run folder stay as they were stored, whatever Python calls them."""

from mtbench.folder.rows import GateRun
from mtbench.folder.store import RunFolder
from mtbench_backends.store.jsonl import digest
from tests.lab import rows


def test_a_gate_run_is_stored_as_a_night(tmp_path):
    row = GateRun(v=2, label="a", at=1, plan="p", identity="w", baseline="b", judge="j", status=0)
    with RunFolder(tmp_path) as folder:
        folder.add(row)
    assert [each["kind"] for each in rows(tmp_path, "results")] == ["night"]
    assert RunFolder(tmp_path).gate_runs == {"a": [row]}


def test_a_run_in_progress_is_an_empty_file(tmp_path):
    (tmp_path / "results").mkdir()
    in_progress, file = RunFolder(tmp_path).in_progress, f"begun-{digest('label:a')}"
    in_progress.add("label:a")
    assert "label:a" in in_progress and (tmp_path / "results" / file).read_bytes() == b""
    in_progress.discard("label:a")
    assert "label:a" not in in_progress
