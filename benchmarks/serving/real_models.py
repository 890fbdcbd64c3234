"""Real checkpoints for a real vLLM, made from one small model. Needs the `local` extra."""

from pathlib import Path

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
