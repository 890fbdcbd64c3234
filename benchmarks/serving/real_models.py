"""Real models for tests and benchmarks that use real engines. Needs the `local` extra."""

import asyncio
import copy
import random
import re
from functools import cache
from pathlib import Path

from mtbench_backends.calls import Reply, Request, Token

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def load(**changes: object):
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(SMALL_MODEL, **changes)


# Tiny models of the kinds whose swaps must be proved: a model type and its own sizes.
KINDS = {
    "experts": (
        "qwen3_moe",
        {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 128},
    ),
    # Not Qwen3.5, which vLLM cannot load without torchvision.
    "hybrid": (
        "lfm2",
        {
            "layer_types": ["conv", "full_attention"],
            "block_auto_adjust_ff_dim": False,
            "block_dim": 128,
            "conv_dim": 128,
        },
    ),
}


def save_random(folder: Path, seed: int, kind: str) -> Path:
    """Every tensor differs between seeds, so any that a swap leaves behind will show."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

    torch.manual_seed(seed)
    tokenizer = AutoTokenizer.from_pretrained(SMALL_MODEL)
    model_type, sizes = KINDS[kind]
    config = AutoConfig.for_model(
        model_type,
        vocab_size=len(tokenizer),
        eos_token_id=tokenizer.eos_token_id,
        max_position_embeddings=2048,
        num_hidden_layers=2,
        hidden_size=128,
        intermediate_size=256,
        num_attention_heads=2,
        num_key_value_heads=2,
        head_dim=64,
        **sizes,
    )
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def save_perturbed(folder: Path, seed: int, **changes: object) -> Path:
    """With noise of 2% of each matrix's deviation, as a stand-in for some steps of training."""
    import torch
    from transformers import AutoTokenizer

    torch.manual_seed(seed)
    model = load(**changes)
    with torch.no_grad():
        for matrix in (parameter for parameter in model.parameters() if parameter.dim() == 2):
            matrix += 0.02 * matrix.std() * torch.randn_like(matrix)
    model.save_pretrained(folder)
    AutoTokenizer.from_pretrained(SMALL_MODEL).save_pretrained(folder)
    return folder


_TEMPLATE = (
    "{% for m in messages %}<{{ m.role }}>{{ m.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}"
)
_DOCSTRING = re.compile(r'def (\w+)\([^"]{0,600}?:\n\s+r?"""(.{40,1200}?)"""', re.DOTALL)


@cache
def docstring_chats() -> list[list[dict[str, str]]]:
    """Text to train on that needs no download: a question about each of PyTorch's functions."""
    import torch

    files = sorted(Path(torch.__file__).parent.rglob("*.py"))
    return [
        [
            {"role": "user", "content": f"Describe {name.replace('_', ' ').strip()}."},
            {"role": "assistant", "content": " ".join(text.split())},
        ]
        for file in files
        for name, text in _DOCSTRING.findall(file.read_text(errors="replace"))
    ]


def train_from_scratch(device: str, layers: int, steps: int):
    """A chat model with the layers of SMALL_MODEL, in fp32, and its tokenizer."""
    import torch
    from tokenizers import ByteLevelBPETokenizer
    from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedTokenizerFast

    torch.manual_seed(0)
    vocabulary = ByteLevelBPETokenizer()
    texts = (chat[1]["content"] for chat in docstring_chats())
    vocabulary.train_from_iterator(texts, 8192, show_progress=False, special_tokens=["</s>"])
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=vocabulary._tokenizer,
        eos_token="</s>",
        pad_token="</s>",
        chat_template=_TEMPLATE,
    )
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
        max_position_embeddings=4096,
        num_hidden_layers=layers,
        hidden_size=576,
        intermediate_size=1536,
        num_attention_heads=9,
        num_key_value_heads=3,
        tie_word_embeddings=True,
    )
    model = AutoModelForCausalLM.from_config(config, dtype=torch.float32).to(device)
    train(model, tokenizer, steps, 5e-4)
    return model, tokenizer


def train(model, tokenizer, steps: int, rate: float) -> None:
    """AdamW with bf16 arithmetic, as a Trainer with `bf16=True` does it."""
    import torch

    texts = tokenizer.apply_chat_template(docstring_chats(), tokenize=False)
    ids = torch.tensor([each for text in tokenizer(texts).input_ids for each in text])
    rows = ids[: len(ids) // 256 * 256].view(-1, 256).to(model.device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=rate)
    for _ in range(steps):
        batch = rows[torch.randint(len(rows), (32,))]
        with torch.autocast(model.device.type, torch.bfloat16):
            loss = model(batch, labels=batch).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()


class BatchingModel:
    """Greedy replies with logprobs in bf16, which `transformers serve` does not give.

    As on a busy server, requests that arrive together share a batch with up to `crowd` others.
    """

    def __init__(self, model, tokenizer, crowd: int = 0) -> None:
        import torch

        self.crowd, self._tokenizer = crowd, tokenizer
        self._model = copy.deepcopy(model).eval()
        for parameter in self._model.parameters():  # The rotary buffers stay in fp32.
            parameter.data = parameter.data.to(torch.bfloat16)
        self._luck = random.Random(0)
        self._waiting: list[tuple[Request, asyncio.Future[Reply]]] = []

    async def probe(self, request: Request, *, alone: bool = False) -> Reply:
        reply = asyncio.get_running_loop().create_future()
        self._waiting.append((request, reply))
        await asyncio.sleep(0.02)
        batch, self._waiting = self._waiting, []
        if batch:
            requests, futures = zip(*batch, strict=True)
            for future, result in zip(futures, self._generate(requests), strict=True):
                future.set_result(result)
        return await reply

    def _generate(self, requests: tuple[Request, ...]) -> list[Reply]:
        import torch

        luck, tokenizer = self._luck, self._tokenizer
        others = [
            [{"role": "user", "content": "Describe a bridge. " * luck.randint(1, 40)}]
            for _ in range(luck.randint(0, self.crowd))
        ]
        chats = [request.messages for request in requests] + others
        texts = tokenizer.apply_chat_template(chats, add_generation_prompt=True, tokenize=False)
        prompts = tokenizer(
            texts, add_special_tokens=False, padding=True, padding_side="left", return_tensors="pt"
        ).to(self._model.device)
        output = self._model.generate(
            **prompts,
            max_new_tokens=max(request.max_tokens for request in requests),
            do_sample=False,
            pad_token_id=tokenizer.eos_token_id,
            output_logits=True,
            return_dict_in_generate=True,
        )
        replies = []
        for row, request in enumerate(requests):
            ids = output.sequences[row, prompts.input_ids.shape[1] :].tolist()[: request.max_tokens]
            ids = ids[: ids.index(tokenizer.eos_token_id)] if tokenizer.eos_token_id in ids else ids
            tokens = []
            for logits in output.logits[: len(ids) if request.logprobs else 0]:
                values, top = torch.log_softmax(logits[row].float(), -1).topk(request.logprobs)
                names = tokenizer.convert_ids_to_tokens(top.tolist())
                tokens.append(
                    Token(values[0].item(), dict(zip(names, values.tolist(), strict=True)))
                )
            replies.append(Reply(tokenizer.decode(ids), tokens=tokens))
        return replies
