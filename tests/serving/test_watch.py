import asyncio
import os
import shutil

import pytest

from benchmarks.serving.machine import save_checkpoint
from mtbench_backends.activity import Activity
from mtbench_backends.errors import UsageError
from mtbench_backends.serving import watch as watching
from mtbench_backends.serving.settings import ServingSettings
from tests.serving.using import until


@pytest.fixture(autouse=True)
def quickly(monkeypatch):
    monkeypatch.setattr(watching, "POLL_SECONDS", 0.02)
    monkeypatch.setattr(watching, "QUIET_SECONDS", 0.1)


async def follow(source, steps, activity, idle_seconds):
    async for _, checkpoint in watching.watch(
        [str(source)], ServingSettings(), activity, idle_seconds
    ):
        steps.append(checkpoint.step)


async def test_checkpoints_arrive_as_they_are_completed(tmp_path):
    run, steps, activity = tmp_path / "run", [], Activity()
    following = asyncio.create_task(follow(run, steps, activity, 2))
    await until(lambda: "no checkpoint yet" in str(activity.notices))
    save_checkpoint(run / "checkpoint-1", "a")
    await until(lambda: steps == [1])

    shutil.rmtree(run / "checkpoint-1")
    for step in (2, 3):
        os.truncate(save_checkpoint(run / f"checkpoint-{step}", "b") / "model.safetensors", 99)
    await until(lambda: "Waiting for run/checkpoint-3" in str(activity.notices))
    assert steps == [1]
    save_checkpoint(run / "checkpoint-3", "c")
    await following
    assert steps == [1, 3, 2]  # The one that never became usable is not lost from sight.


async def test_a_checkpoint_that_was_deleted_unused_is_mentioned(tmp_path):
    folder, steps, activity = save_checkpoint(tmp_path / "run/checkpoint-1", "a"), [], Activity()
    (folder / "tokenizer.json").unlink()
    following = asyncio.create_task(follow(folder.parent, steps, activity, 1))
    await until(lambda: activity.notices)
    shutil.rmtree(folder)
    await following
    assert steps == []
    assert "run/checkpoint-1 was deleted" in activity.notices[-1]


async def test_a_folder_that_stays_empty_is_an_error(tmp_path):
    with pytest.raises(UsageError, match="no checkpoint in"):
        await follow(tmp_path, [], Activity(), 0.1)
