"""Every grading mode. To add one, write its file and add a row here."""

from mtbench.grading import five_way, one_token, pairwise, preference, single
from mtbench.grading.mode import Mode
from mtbench_backends.calls import Reply

MODES: dict[str, Mode] = {
    mode.name: mode
    for mode in [
        single.MODE,
        pairwise.MODE,
        five_way.MODE,
        preference.MODE,
        one_token.MODE,
    ]
}


def share_of_scale(reply: Reply) -> float | None:
    """A judge's verdict from 0 to 1, by whichever mode can read it."""
    for mode in MODES.values():
        if reading := mode.read(reply):
            low, high = mode.scale
            return (reading.value - low) / (high - low)
    return None
