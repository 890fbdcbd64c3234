"""Every grading mode. To add one, write its file and add a row here."""

from mtbench.grading import five_way, one_token, pairwise, preference, single
from mtbench.grading.mode import Mode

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
