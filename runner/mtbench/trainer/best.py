"""Telling a Trainer which checkpoint is best, when `metric_for_best_model` names a score of ours.

The trainer chooses before it saves, and we score afterwards, so we set its state ourselves. It
deletes checkpoints only as it saves the next, by when that state is right.
"""

import re
import shutil
from pathlib import Path
from typing import Any, NamedTuple

from transformers import EarlyStoppingCallback, Trainer
from transformers.trainer_utils import rotate_checkpoints

from mtbench.api.shared import log
from mtbench.grading.benchmarks import BENCHMARKS
from mtbench.grading.modes import MODES
from mtbench.questions.types import MT_BENCH
from mtbench.settings import RunSettings
from mtbench.trainer.scoring import prefix_of
from mtbench_backends.errors import UsageError

_UNSCORED = "_unscored"  # With the underscore, `push_to_hub` leaves it out.
_ONLY_FOR_RESUMING = shutil.ignore_patterns(
    "optimizer*", "scheduler.pt", "scaler.pt", "rng_state*", "global_step*", "pytorch_model_fsdp*"
)
# What each kind of run measures, after its main figure.
_MEASURES = {
    "score": r"score|turn_\d+|category/.+|check/.+",
    "win_rate": r"((adjusted|benchmark|controlled)_)?win_rate|(style_controlled_)?rating|check/.+",
    "check/exact": r"check/.+",
}


class Best(NamedTuple):
    value: float | None = None
    step: int | None = None
    checkpoint: str | None = None


def checkpoint_of(args: Any, step: int) -> Path:
    return Path(args.output_dir, f"checkpoint-{step}")


def metric_named(written: str | None, settings: RunSettings) -> str | None:
    """The name as it is logged, or None if the metric is not ours."""
    metric = f"eval_{(written or '').removeprefix('eval_')}"
    for benchmark in settings.benchmark or [MT_BENCH]:
        prefix = prefix_of(benchmark)
        if not _letters(metric).startswith(_letters(prefix)):
            continue
        players = MODES[settings.mode or BENCHMARKS[benchmark].mode].players
        main = "win_rate" if players == 2 or settings.baseline else "score"
        main = main if settings.judge else "check/exact"
        if re.fullmatch(f"{re.escape(prefix)}({_MEASURES[main]})", metric):
            return metric
        # One benchmark's name may begin with another's.
        if not any(metric.startswith(prefix_of(b)) for b in BENCHMARKS if b != benchmark):
            raise UsageError(f"metric_for_best_model: there is no {written}; try {prefix}{main}")
    return None


def refuse_what_needs_the_score_sooner(trainer: Trainer) -> None:
    args, callbacks = trainer.args, trainer.callback_handler.callbacks
    for name, used in {
        'save_strategy="best"': args.save_strategy == "best",
        "this lr_scheduler_type": args.lr_scheduler_type in ("reduce_lr_on_plateau", "greedy"),
        "EarlyStoppingCallback": any(isinstance(each, EarlyStoppingCallback) for each in callbacks),
    }.items():
        if used:
            raise UsageError(
                f"{name} needs {args.metric_for_best_model} before a checkpoint is saved, and it "
                "is known only afterwards. Leave that out, or choose another metric_for_best_model"
            )


def scores_in(state: Any, metric: str) -> dict[int, float]:
    """By step. The log is saved with each checkpoint, so it outlives a restart."""
    return {row["step"]: row[metric] for row in state.log_history if metric in row}


def choose(args: Any, state: Any, metric: str) -> Best:
    """The best of those still on disk, and the earliest of equals."""
    scores, found = scores_in(state, metric), list[Best]()
    if state.global_step not in scores:
        _set_aside(args, state.global_step, metric)
    for step, value in scores.items():
        # A run that was resumed into another folder may have its best in the earlier one.
        earlier = state.best_model_checkpoint if step == state.best_global_step else None
        if (checkpoint := Path(earlier or checkpoint_of(args, step))).is_dir():
            found.append(Best(value, step, str(checkpoint)))
    pick = max if args.greater_is_better else min
    return pick(found, key=lambda each: each.value or 0, default=Best())


def record(args: Any, state: Any, best: Best) -> None:
    """In every process, since the trainer has them wait for each other only if there is a best."""
    state.best_metric, state.best_global_step, state.best_model_checkpoint = best
    saved = checkpoint_of(args, state.global_step) / "trainer_state.json"
    if args.should_save and saved.exists():  # It was written before the score.
        partial = saved.with_name(f".trainer_state-{args.process_index}.partial")
        try:
            state.save_to_json(partial)
            partial.replace(saved)
        except OSError as error:
            log.warning("Cannot update %s: %s", saved, error)


def _set_aside(args: Any, step: int, metric: str) -> None:
    """A checkpoint with no score may be the best one, and the trainer is about to delete it."""
    checkpoint, limit = checkpoint_of(args, step), args.save_total_limit or 0
    log.warning("Step %d has no %s, so it cannot be chosen as the best.", step, metric)
    if limit <= 0 or not checkpoint.is_dir():
        return
    copy = checkpoint.parent / _UNSCORED / checkpoint.name
    try:
        shutil.rmtree(copy, ignore_errors=True)
        shutil.copytree(checkpoint, copy, ignore=_ONLY_FOR_RESUMING)
        rotate_checkpoints(str(copy.parent), limit, use_mtime=True)  # So that no disk fills up.
        log.warning("Its weights are kept in %s.", copy)
    except OSError as error:
        shutil.rmtree(copy, ignore_errors=True)
        log.warning("Cannot keep its weights in %s: %s", copy, error)


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()
