import random

import pytest

from mtbench_backends.activity import Activity
from mtbench_backends.batching.ledger import Ledger, SentRequest
from mtbench_backends.pacing.budget import Budget


@pytest.mark.parametrize("seed", range(10))
def test_rows_mean_the_same_in_any_order_and_any_number_of_times(seed, tmp_path):
    luck, writer = random.Random(seed), Ledger(tmp_path / "a", None, Activity())
    for _ in range(6):
        batch = writer.record_intent(
            {key: SentRequest(9, {}, "") for key in luck.sample("vwxyz", 2)}, "", 2.0
        )
        steps = [
            {"search_hint": "file"},
            {"id": "id"},
            {"ended": True, "dollars": 1.0},
            {"deleted": True},
        ]
        for step in steps[: luck.randrange(5)]:
            writer.record(batch, **step)
    writer.close()
    [path] = (tmp_path / "a").iterdir()
    lines = path.read_bytes().splitlines() * 2
    luck.shuffle(lines)
    for name in range(3):  # As copied by a tool that changes line ends, each with a torn row.
        (tmp_path / f"{name}.jsonl").write_bytes(b"\r\n".join([*lines[name::3], lines[0][:20]]))

    budget = Budget(100)
    read = Ledger(tmp_path, budget, Activity())
    assert read.batches == writer.batches
    assert [read.latest(key) for key in "vwxyz"] == [writer.latest(key) for key in "vwxyz"]
    assert budget.left == 100 - 2 * len(writer.pending)
