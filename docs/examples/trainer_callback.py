"""Score each checkpoint as a Transformers Trainer saves it.

    python docs/examples/trainer_callback.py runs/tiny mtbench.toml

The config names the judge and any other option of `mtbench run`.
"""

import sys
from pathlib import Path

from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    DataCollatorForLanguageModeling,
    Trainer,
    TrainerCallback,
    TrainingArguments,
)

import mtbench


class MTBench(TrainerCallback):
    def __init__(self, **options):
        self.options = options

    def on_save(self, args, state, control, **kwargs):
        if not state.is_world_process_zero:
            return
        checkpoint = Path(args.output_dir, f"checkpoint-{state.global_step}")
        report = mtbench.run(checkpoint, out=Path(args.output_dir, "mtbench"), **self.options)
        # An unfinished run has a partial score, which must not pass for a whole one.
        if report.complete:
            (model,) = report.models.values()
            state.log_history.append({"step": state.global_step, "mtbench": model.score})
            print(f"MT-Bench at step {state.global_step}: {model.score:.2f}")
        else:
            print(f"MT-Bench at step {state.global_step} is unfinished: {report.problems}")


def train(output_dir, config):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    tokenizer = AutoTokenizer.from_pretrained(name)
    sums = [
        [
            {"role": "user", "content": f"What is {n} plus {n}?"},
            {"role": "assistant", "content": f"It is {2 * n}."},
        ]
        for n in range(8)
    ]
    Trainer(
        model=AutoModelForCausalLM.from_pretrained(name),
        args=TrainingArguments(
            output_dir, max_steps=2, save_steps=1, save_only_model=True, report_to="none"
        ),
        train_dataset=[tokenizer.apply_chat_template(chat, return_dict=True) for chat in sums],
        data_collator=DataCollatorForLanguageModeling(tokenizer, mlm=False),
        processing_class=tokenizer,  # So each checkpoint is saved with its chat template.
        callbacks=[MTBench(config=config)],
    ).train()


if __name__ == "__main__":
    train(*sys.argv[1:])
