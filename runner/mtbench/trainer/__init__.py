"""Scoring each checkpoint as a Transformers Trainer saves it. Needs `transformers`."""

import math
from bisect import insort
from collections.abc import Callable, Coroutine
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import torch
from accelerate.utils import broadcast_object_list  # type: ignore[import-untyped, unused-ignore]
from anyio import to_thread
from transformers import Trainer, TrainerCallback

from mtbench.blocking import wait_for
from mtbench.config import settings_from
from mtbench.settings import RunSettings
from mtbench.trainer import best
from mtbench.trainer.checking import PLACEHOLDER_MODEL, check_before_training
from mtbench.trainer.scoring import PROTOCOL, scores_of

Returned = TypeVar("Returned")

_SHARE_OF_TIMEOUT = 0.9  # The rest is for stopping the server.


class MTBenchCallback(TrainerCallback):
    """`trainer.add_callback(MTBenchCallback(trainer, judge=...))`, with the options of `run`.

    Add it in every process. Scores go to the trainer's own log and trackers, as
    `eval_mtbench_score` and so on, and `metric_for_best_model` may name one. A score that is
    unfinished is left out, and no failure of ours ends the training.
    """

    def __init__(self, trainer: Trainer, **options: Any) -> None:
        self._trainer, args = trainer, trainer.args
        # A mistake should show now, and not hours later at the first save.
        settings = settings_from(RunSettings, options | {"models": [PLACEHOLDER_MODEL]})
        beside = {"out": Path(args.output_dir or ".", "mtbench")}
        self._options: dict[str, Any] = (
            beside if settings.out == RunSettings.out else {}
        ) | options
        self._settings = settings
        self._metric = best.metric_named(args.metric_for_best_model, settings)
        self._seconds = args.ddp_timeout * _SHARE_OF_TIMEOUT if args.world_size > 1 else None
        if trainer.is_world_process_zero():
            in_its_folder = replace(settings, out=self._options.get("out", settings.out))
            for benchmark in wait_for(check_before_training(in_its_folder, self._seconds)):
                best.refuse_unmeasured(self._metric, benchmark, settings)

    def on_train_begin(self, args: Any, state: Any, control: Any, **more: Any) -> None:
        if self._metric:
            best.refuse_what_needs_the_score_sooner(self._trainer)
            if state.global_step:  # The job may have been killed while this step was scored.
                self.on_save(args, state, control)

    def on_evaluate(self, args: Any, state: Any, control: Any, **more: Any) -> None:
        # The trainer looks its metric up before it saves, and NaN is never the best.
        if self._metric and self._trainer.is_in_train:
            more["metrics"][self._metric] = math.nan

    def on_save(self, args: Any, state: Any, control: Any, **more: Any) -> None:
        step = state.global_step
        if not (self._metric and step in best.scores_in(state, self._metric)):
            scores = self._score(args, state, best.checkpoint_of(args, step), step)
            if scores and state.is_world_process_zero:
                # Not `trainer.log`, which a subclass may expect to get its own metrics.
                metrics = {name: value for name, value in scores.items() if name != PROTOCOL}
                self._trainer.callback_handler.on_log(args, state, control, metrics)
        if self._metric:
            # Its answers are stored, and often this judge's verdicts on them too.
            if best.is_outdated(state, self._metric):
                self._score(args, state, Path(state.best_model_checkpoint), state.best_global_step)
            choose = partial(to_thread.run_sync, best.choose, args, state, self._metric)
            best.record(args, state, _in_first_process(state, choose))

    def _score(self, args: Any, state: Any, checkpoint: Path, step: int) -> dict[str, Any]:
        """The scores also go into the state's log, in place of any that the step had."""
        torch.cuda.empty_cache()  # Or PyTorch keeps the memory that the last step needed.
        gpu = None if args.use_cpu else args.device.index or 0
        run = partial(
            scores_of, checkpoint, step, self._options, self._settings, gpu, self._seconds
        )
        if scores := _in_first_process(state, run):
            rows = [r for r in state.log_history if not (PROTOCOL in r and r["step"] == step)]
            insort(rows, scores | {"step": step}, key=lambda row: row.get("step", 0))
            state.log_history = rows
        return scores


def _in_first_process(state: Any, work: Callable[[], Coroutine[Any, Any, Returned]]) -> Returned:
    """Every process gets the outcome, and until then an empty message each second.

    A process group that the script made itself may time out far sooner than `ddp_timeout` says.
    """
    if state.is_world_process_zero:
        outcome = wait_for(work(), each_second=lambda: broadcast_object_list([()]))
        broadcast_object_list([(outcome,)])
        return outcome
    message: tuple[Returned, ...] = ()
    while not message:
        (message,) = broadcast_object_list([()])
    return message[0]
