"""Real servers as a user starts them, on a small model and on the same a few steps later."""

import os
import signal
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager, suppress

from benchmarks.serving.real_models import SMALL_MODEL, load

STEPS, RATE = 10, 5e-6
_TEXTS = [
    "The harbour was quiet, and the boats lay still in the grey water.",
    "To add two fractions, first give them the same denominator.",
]


def save_checkpoints(folder):
    """The model, and the same after some steps of AdamW."""
    import torch
    from transformers import AutoTokenizer

    torch.set_num_threads(1)  # More of them wait for each other on a busy machine.
    model, tokenizer = load(dtype=torch.float32), AutoTokenizer.from_pretrained(SMALL_MODEL)
    optimizer = torch.optim.AdamW(model.parameters(), lr=RATE, fused=True)
    for name, steps in (("earlier", 0), ("later", STEPS)):
        for step in range(steps):
            ids = tokenizer(_TEXTS[step % len(_TEXTS)], return_tensors="pt").input_ids
            model(ids, labels=ids).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        model.save_pretrained(folder / name)
        tokenizer.save_pretrained(folder / name)
    return folder / "earlier", folder / "later"


def as_gguf(checkpoint):
    """In 16 bits. conda-forge's llama.cpp ships no converter."""
    import json

    import gguf
    from safetensors.numpy import load_file
    from transformers import AutoConfig, AutoTokenizer

    config, tokenizer = (each.from_pretrained(checkpoint) for each in (AutoConfig, AutoTokenizer))
    writer = gguf.GGUFWriter(path := checkpoint.with_suffix(".gguf"), "llama")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])

    tokens = tokenizer.convert_ids_to_tokens(range(config.vocab_size))
    merges = json.loads((checkpoint / "tokenizer.json").read_text())["model"]["merges"]
    special, kinds = tokenizer.get_added_vocab(), gguf.TokenType
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.CONTROL if each in special else kinds.NORMAL for each in tokens])
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)
    writer.add_chat_template(tokenizer.chat_template)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    head = config.hidden_size // config.num_attention_heads
    for name, tensor in load_file(checkpoint / "model.safetensors").items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):  # It rotates neighbours, not halves.
            halves = tensor.reshape(-1, 2, head // 2, config.hidden_size)
            tensor = halves.swapaxes(1, 2).reshape(tensor.shape)
        kind = "float16" if tensor.ndim == 2 else "float32"
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), tensor.astype(kind))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@contextmanager
def serving(command, log, cwd):
    """Yields the server's URL."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    command = [*map(str, command), "--host", "127.0.0.1", "--port", str(port)]
    with log.open("ab") as out:
        process = subprocess.Popen(command, stdout=out, stderr=out, cwd=cwd, start_new_session=True)
    try:
        while not _is_up(port):
            assert process.poll() is None, log.read_text()[-3000:]
            time.sleep(0.5)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(20)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def _is_up(port):
    with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/health", timeout=5):
        return True
    return False
