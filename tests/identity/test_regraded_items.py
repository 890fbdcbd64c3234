"""Which stored items a judge grades again: those on which a change would show."""

import pytest
from msgspec.structs import replace

from mtbench.grading.modes import MODES
from mtbench.running.verdict_reader import ModesReader
from mtbench_backends.calls import Reply, Request
from mtbench_backends.identity.history import UnstoredReplies
from mtbench_backends.identity.regrading import grades_alike, oldest_graded
from mtbench_backends.store.journal import CallRow

MODE = MODES["pass-fail"]
PLAIN = {True: "Verdict: YES", False: "Verdict: NO"}
WORDINGS = [PLAIN, PLAIN | {False: "It does not."}, {True: "It does.", False: "It does not."}]


def judge(wording, meets):
    async def ask(request):
        met = request.sample > 0 or meets(request.seed)
        return Reply(wording[met] if len(request.messages) == 1 else "YES" if met else "NO")

    return ask


async def journal(ask, controls):
    """As a batch leaves it, with all follow-ups after all judgments."""
    asked = [Request([{"role": "user", "content": str(n)}], 0, 9, seed=n) for n in range(400)]
    asked[:controls] = [replace(request, sample=7) for request in asked[:controls]]
    calls = [(request, await ask(request)) for request in asked]
    unread = [MODE.request_again(*call) for call in calls if not MODE.read(call[1])]
    calls += [(request, await ask(request)) for request in unread]
    return [CallRow(2, "", 0, "", *call) for call in calls]


@pytest.mark.parametrize("wording", WORDINGS)
@pytest.mark.parametrize("controls", [0, 40])
@pytest.mark.parametrize(("now", "alike"), [(5, True), (8, False), (2, False)])
async def test_follow_ups_and_controls_hide_no_change(wording, controls, now, alike):
    stored = await journal(judge(wording, lambda n: n % 10 < 5), controls)
    reader, later = ModesReader((MODE,)), judge(wording, lambda n: n % 10 < now)
    items = oldest_graded(stored, reader)
    assert await grades_alike(items, later, reader, UnstoredReplies()) is alike
