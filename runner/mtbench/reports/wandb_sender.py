"""The process that `trackers.to_wandb` starts. It reads a project and curves on standard input."""

import json
import sys

import wandb


def send(project: str, curves: dict[str, dict[str, dict[str, float]]]) -> None:
    settings = wandb.Settings(
        console="off",
        save_code=False,
        sagemaker_disable=True,
        x_disable_meta=True,
        x_disable_stats=True,
    )
    with wandb.init(project=project, name="mtbench", job_type="eval", settings=settings) as run:
        # W&B's own step may only grow, and each curve starts again.
        run.define_metric("*", step_metric="step")
        for name, curve in curves.items():
            for step, metrics in curve.items():
                named = {f"{name}/{metric}": value for metric, value in metrics.items()}
                run.log({"step": int(step), **named})


if __name__ == "__main__":
    try:
        send(**json.load(sys.stdin))
    except wandb.errors.Error as error:
        print(" ".join(str(error).split()), file=sys.stderr)
        users = wandb.errors.UsageError, wandb.errors.AuthenticationError
        sys.exit(2 if isinstance(error, users) else 3)
