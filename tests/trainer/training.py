"""A real Trainer whose checkpoints the simulated `vllm` can serve. It also runs under torchrun."""

import json
import sys
from datetime import timedelta
from pathlib import Path

import torch
from transformers import Trainer, TrainerCallback, TrainingArguments

from benchmarks.serving.machine import save_checkpoint
from mtbench.trainer import MTBenchCallback


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.slope = torch.nn.Parameter(torch.ones(1))
        self.register_buffer("text", torch.zeros(64, dtype=torch.uint8))  # The file's last bytes.

    def forward(self, x, labels):
        return {"loss": (self.slope * x - labels).square().mean()}

    @property
    def weights(self):
        return bytes(self.text.tolist()).decode().strip()


class Learning(TrainerCallback):
    """Gives the model the next of these weights at each step."""

    def __init__(self, weights):
        self.weights = weights

    def on_step_end(self, args, state, control, model, **more):
        model.text[:] = torch.tensor(list(self.weights[state.global_step - 1].encode().ljust(64)))


class Files:
    """In a tokenizer's place, it saves all that a checkpoint has beside its weights."""

    def save_pretrained(self, folder):
        weights = Path(folder, "model.safetensors")
        saved = weights.read_bytes()
        save_checkpoint(Path(folder), "")
        weights.write_bytes(saved)


def trainer_of(folder, weights, **arguments):
    usual = {"max_steps": len(weights), "save_steps": 1, "eval_steps": 1, "disable_tqdm": True}
    data = [{"x": 1.0, "labels": 2.0}] * 4
    return Trainer(
        model=Model(),
        args=TrainingArguments(str(folder), dataloader_pin_memory=False, **usual | arguments),
        train_dataset=data,
        eval_dataset=data,
        processing_class=Files(),
        callbacks=[Learning(weights)],
    )


def main(folder, weights, arguments, options, group_seconds):
    if group_seconds:
        torch.distributed.init_process_group("gloo", timeout=timedelta(seconds=group_seconds))
    trainer = trainer_of(folder, weights, use_cpu=True, ddp_backend="gloo", **arguments)
    trainer.add_callback(MTBenchCallback(trainer, **options))
    trainer.train()
    state = trainer.state
    scored = [row["step"] for row in state.log_history if "eval_mtbench_score" in row]
    outcome = {"weights": trainer.model.weights, "best": state.best_global_step, "scored": scored}
    Path(folder, f"rank-{trainer.args.process_index}.json").write_text(json.dumps(outcome))
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
