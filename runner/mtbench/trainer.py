"""Scoring each checkpoint as a Transformers Trainer saves it. Needs `transformers`."""

from pathlib import Path
from typing import Any

from transformers import Trainer, TrainerCallback

from mtbench.api.running import run
from mtbench.api.shared import log
from mtbench.config import settings_from
from mtbench.reports.curves import metrics_of
from mtbench.reports.view import reports_in
from mtbench.settings import RunSettings
from mtbench_backends.errors import Error


class MTBenchCallback(TrainerCallback):
    """`trainer.add_callback(MTBenchCallback(trainer, judge=...))`, with any option of `run`.

    Scores go to the trainer's own log and trackers, as `eval_mtbench_score` and so on. A score that
    is unfinished is left out, and no failure of ours ends the training.
    """

    def __init__(self, trainer: Trainer, **options: Any) -> None:
        self._trainer = trainer
        # A misspelt option should show now, and not hours later at the first save.
        settings = settings_from(RunSettings, options | {"models": ["checkpoint"]})
        beside = {"out": Path(trainer.args.output_dir or ".", "mtbench")}
        self._options: dict[str, Any] = (
            beside if settings.out == RunSettings.out else {}
        ) | options

    def on_save(self, args: Any, state: Any, control: Any, **more: Any) -> None:
        if not state.is_world_process_zero:
            return
        step = state.global_step
        try:
            report = run([Path(args.output_dir, f"checkpoint-{step}")], **self._options)
        except (Error, OSError) as error:
            log.warning("No score for step %d: %s", step, error)
            return
        if not report.complete:
            cause = "; ".join(report.problems) or "some items have no verdict"
            log.warning("No score for step %d: %s", step, cause)
            return
        metrics = {
            f"eval_{own.benchmark.replace('mt-bench', 'mtbench')}_{name}": value
            for own in reports_in(report)
            for group in own.groups
            for model in own.members(group)
            if model.step == step and model.label != group.baseline
            for name, value in metrics_of(model, group).items()
        }
        # Not `trainer.log`, where a subclass may wait for the other processes.
        state.log_history.append(metrics | {"step": step})
        self._trainer.callback_handler.on_log(args, state, control, metrics)
