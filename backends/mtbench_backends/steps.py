"""The training step in a checkpoint's name, as the common trainers write it."""

import re

# checkpoint-500, global_step_20, best_global_step2_hf, epoch_0_step_99, iter_0000100 and epoch_3.
_STEP = re.compile(
    r"(?:(?:best_)?global_step|(?:epoch_[0-9]{1,15}_)?step|checkpoint|ckpt|iter|(?<![^/])epoch)"
    r"[-_=]?([0-9]{1,15})(?:_hf)?\Z",
    re.IGNORECASE,
)


def step_in(name: str) -> int | None:
    """The step that a label or a folder's name ends with."""
    return int(found[1]) if (found := _STEP.search(name)) else None


def is_step(name: str) -> bool:
    """Whether the name holds only a step, so that a label needs the run's name as well."""
    return bool(_STEP.fullmatch(name))
