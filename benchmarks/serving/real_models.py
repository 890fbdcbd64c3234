"""Real checkpoints for a real vLLM, made from one small model. Needs the `local` extra."""

from pathlib import Path

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def load(**changes: object):
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(SMALL_MODEL, **changes)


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
