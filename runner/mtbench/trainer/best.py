"""Telling a Trainer which checkpoint is best, when `metric_for_best_model` names a score of ours.

The trainer chooses before it saves, and we score afterwards, so we set its state ourselves. It
deletes checkpoints only as it saves the next, by when that state is right.
"""

import re
import shutil
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

from transformers import EarlyStoppingCallback, Trainer
from transformers.trainer_utils import rotate_checkpoints

from mtbench.grading.modes import MODES
from mtbench.questions.benchmarks import BENCHMARKS
from mtbench.questions.checks import check_answer
from mtbench.questions.types import MT_BENCH, Benchmark
from mtbench.settings import RunSettings
from mtbench.trainer.scoring import PROTOCOL, prefix_of
from mtbench_backends.activity import log
from mtbench_backends.errors import UsageError

# With the underscore, `push_to_hub` leaves them out.
_UNSCORED, _FORMER_BEST = "_unscored", "_former_best"
_ONLY_FOR_RESUMING = shutil.ignore_patterns(
    "optimizer*", "scheduler.pt", "scaler.pt", "rng_state*", "global_step*", "pytorch_model_fsdp*"
)
# What each kind of run measures, after its main figure.
_MEASURES = {
    "score": r"score|turn_\d+|category/.+|check/.+",
    "win_rate": r"((adjusted|benchmark|controlled)_)?win_rate|(style_controlled_)?rating|check/.+",
    "check/all": r"check/.+",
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
    if not any(
        _letters_only(metric).startswith(_letters_only(prefix_of(each))) for each in BENCHMARKS
    ):
        return None
    asked = settings.benchmark or [MT_BENCH]
    for benchmark in asked:
        measures = _MEASURES[_main_figure(benchmark, settings)]
        if re.fullmatch(f"{re.escape(prefix_of(benchmark))}({measures})", metric):
            return metric
    raise _unknown(metric, [prefix_of(each) + _main_figure(each, settings) for each in asked])


def refuse_unmeasured(metric: str | None, benchmark: Benchmark, settings: RunSettings) -> None:
    """Refuse a metric that names a turn, category or check that no question has."""
    prefix, spec = prefix_of(benchmark.name), BENCHMARKS[benchmark.name]
    if not (metric and metric.startswith(prefix)):
        return
    main = _main_figure(benchmark.name, settings)
    names = {"score", "win_rate", "adjusted_win_rate", "benchmark_win_rate"}
    names |= {"rating", "style_controlled_rating"}
    if spec.control and settings.mode in (None, spec.mode):
        names.add("controlled_win_rate")
    for question in benchmark.questions:
        for turn in range(1, len(question.turns) + 1):
            checks = check_answer(question, turn, "")
            names |= {f"turn_{turn}", f"category/{question.category}"}
            names |= {f"check/{name}" for name in ("all", *checks) if checks}
    measured = sorted(name for name in names if re.fullmatch(_MEASURES[main], name))
    if (name := metric.removeprefix(prefix)) not in measured:
        nearest = get_close_matches(name, measured, n=1) or [main] * (main in measured)
        raise _unknown(metric, [prefix + each for each in nearest or measured[:1]])


def _main_figure(benchmark: str, settings: RunSettings) -> str:
    if not settings.judge:
        return "check/all"
    players = MODES[settings.mode or BENCHMARKS[benchmark].mode].players
    return "win_rate" if players == 2 or settings.baseline else "score"


def _unknown(metric: str, instead: list[str]) -> UsageError:
    advice = (
        f"try {' or '.join(instead)}"
        if instead
        else ("name a judge, or add checks to the questions")
    )
    return UsageError(f"metric_for_best_model: there is no {metric}; {advice}")


def refuse_what_needs_the_score_sooner(trainer: Trainer) -> None:
    args, callbacks = trainer.args, trainer.callback_handler.callbacks
    for name, used in {
        'save_strategy="best"': args.save_strategy == "best",
        "this lr_scheduler_type": args.lr_scheduler_type in ("reduce_lr_on_plateau", "greedy"),
        "EarlyStoppingCallback": any(isinstance(each, EarlyStoppingCallback) for each in callbacks),
    }.items():
        if used:
            raise UsageError(
                f"{name} needs {args.metric_for_best_model} before a checkpoint is saved, but "
                "mtbench scores a checkpoint after it is saved. Remove that setting, or choose "
                "another metric_for_best_model"
            )


def scores_in(state: Any, metric: str) -> dict[int, float]:
    """By step, those of the latest one's judge and protocol.

    The log is saved with each checkpoint, so it outlives a restart.
    """
    rows = [row for row in state.log_history if metric in row]
    return {row["step"]: row[metric] for row in rows if row.get(PROTOCOL) == rows[-1].get(PROTOCOL)}


def is_outdated(state: Any, metric: str) -> bool:
    """Whether the best so far has no score that the latest can be compared with."""
    has_best = state.best_global_step and state.best_model_checkpoint
    return bool(has_best) and state.best_global_step not in scores_in(state, metric)


def choose(args: Any, state: Any, metric: str) -> Best:
    """The best of those still on disk, and the earliest of equals."""
    scores, found = scores_in(state, metric), list[Best]()
    if state.global_step not in scores:
        log.warning(
            "Step %d has no %s, so it cannot be chosen as the best.", state.global_step, metric
        )
        _keep_copy(args, checkpoint_of(args, state.global_step), _UNSCORED)
    if is_outdated(state, metric):
        so_far = Best(state.best_metric, state.best_global_step, state.best_model_checkpoint)
        log.warning(
            "Step %d was the best, but has no %s by the current judge and options.",
            so_far.step,
            metric,
        )
        if not _keep_copy(args, Path(state.best_model_checkpoint), _FORMER_BEST):
            return so_far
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


def _keep_copy(args: Any, checkpoint: Path, folder: str) -> bool:
    """Copy a checkpoint that may be the best before the trainer deletes it. False on failure."""
    limit, copy = args.save_total_limit or 0, Path(args.output_dir, folder, checkpoint.name)
    if limit <= 0 or not checkpoint.is_dir():
        return True
    try:
        shutil.rmtree(copy, ignore_errors=True)
        shutil.copytree(checkpoint, copy, ignore=_ONLY_FOR_RESUMING)
        if folder == _UNSCORED:  # Every step may come here, and no disk must fill up.
            rotate_checkpoints(str(copy.parent), limit, use_mtime=True)
    except OSError as error:
        shutil.rmtree(copy, ignore_errors=True)
        log.warning("Cannot copy the checkpoint's weights to %s: %s", copy, error)
        return False
    log.warning("The checkpoint's weights are kept in %s.", copy)
    return True


def _letters_only(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()
