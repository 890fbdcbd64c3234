"""Score each checkpoint as a Transformers Trainer saves it.

    python docs/examples/trainer_callback.py runs/tiny mtbench.toml

The config names the judge and any other option of `mtbench run`.
"""

import sys

from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    DataCollatorForLanguageModeling,
    Trainer,
    TrainingArguments,
)

from mtbench.trainer import MTBenchCallback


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
    trainer = Trainer(
        model=AutoModelForCausalLM.from_pretrained(name),
        args=TrainingArguments(
            output_dir,
            max_steps=2,
            save_steps=1,
            save_only_model=True,
            save_total_limit=1,
            metric_for_best_model="mtbench_score",  # The one checkpoint that is kept.
            report_to="tensorboard",
        ),
        train_dataset=[tokenizer.apply_chat_template(chat, return_dict=True) for chat in sums],
        data_collator=DataCollatorForLanguageModeling(tokenizer, mlm=False),
        processing_class=tokenizer,  # So each checkpoint is saved with its chat template.
    )
    trainer.add_callback(MTBenchCallback(trainer, config=config))
    trainer.train()


if __name__ == "__main__":
    train(*sys.argv[1:])
