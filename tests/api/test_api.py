"""The Python API: the same work as the command, with nothing taken over."""

import asyncio
import gc
import logging
import signal

import pandas
import pytest

import mtbench


def test_it_gives_the_commands_numbers_and_touches_nothing(lab, capfd):
    before = signal.getsignal(signal.SIGINT), list(logging.root.handlers), gc.get_threshold()
    seen = []
    report = mtbench.run([lab.model()], on_progress=seen.append, **lab.options)
    assert capfd.readouterr() == ("", "")
    assert (signal.getsignal(signal.SIGINT), logging.root.handlers, gc.get_threshold()) == before
    assert seen[-1].judged == 16
    assert report.models["a"].score == lab.report().models["a"]["score"]
    assert pandas.DataFrame(report.rows()).score[0] == report.models["a"].score
    assert pandas.DataFrame(mtbench.items(lab.out)).score.mean() == report.models["a"].score


async def test_both_forms_work_inside_a_running_loop(lab):
    blocking = mtbench.run(lab.model(), **lab.options)
    assert (await mtbench.run_async(lab.model(), **lab.options)).models == blocking.models


def test_a_function_is_a_model_and_its_revision_decides_reuse(lab):
    asked = []

    async def echo(request):
        asked.append(request)
        return f"{len(request.messages)} messages"

    for revision, total in [("1", 16), ("1", 16), ("2", 32), (None, 48), (None, 64)]:
        assert mtbench.run(mtbench.Function(echo, "mine", revision), **lab.options).complete
        assert len(asked) == total
    assert list(mtbench.run(echo, **lab.options).models) == ["echo"]


@pytest.mark.parametrize("outcome", [None, RuntimeError("out of memory")])
def test_a_function_that_fails_gives_no_score(lab, outcome):
    async def broken(request):
        if outcome:
            raise outcome

    report = mtbench.run(broken, **lab.options)
    assert (report.status, report.models["broken"].score) == (3, None)


def test_a_function_can_judge(lab):
    async def generous(request):
        return "Rating: [[9]]"

    assert mtbench.run(lab.model(), **lab.options | {"judge": generous}).models["a"].score == 9


async def test_cancelling_leaves_no_task_behind(lab):
    async def never(request):
        await asyncio.Event().wait()

    with pytest.raises(TimeoutError):
        await asyncio.wait_for(mtbench.run_async(never, **lab.options), 0.5)
    await asyncio.sleep(0)
    assert asyncio.all_tasks() == {asyncio.current_task()}


def test_a_misspelt_argument_suggests_the_right_one(lab):
    with pytest.raises(mtbench.UsageError, match="did you mean max_tokens"):
        mtbench.run(lab.model(), max_token=5, **lab.options)
