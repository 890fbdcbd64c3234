"""Whether a checkpoint can chat, as far as its configs show.

vLLM starts a reward or embedding model without complaint, and only leaves out the chat route.
An architecture that is unknown here passes, and `start_server` looks for the route.
"""

import re
from pathlib import Path

from mtbench_backends.errors import UsageError
from mtbench_backends.serving.contents import read_json
from mtbench_backends.store.files import read_at_most

_CLASSIFIER = "a classifier or reward model"
_ENCODER = "an embedding model or encoder"
_ARCHITECTURES = {
    r"Classification|Reward|ForScore|ForRanking|ForMultipleChoice|ForJointSchema": _CLASSIFIER,
    r"For(MaskedLM|QuestionAnswering|Retrieval|TextEncoding)|Col(BERT|Qwen)|Backbone$": _ENCODER,
    r"^(Whisper|CohereAsr|FireRedASR|FunASR|MossTranscribe)": "a speech recogniser",
}
# vLLM takes any other name that ends in "Model" for a model without an output layer.
_GENERATING = re.compile(r"(Chat|LMHead|ChatGLM|LM|Omni|Audio|Ultravox|Diffusion)Model$")
_ADAPTER_TASKS = {
    "SEQ_CLS": _CLASSIFIER,
    "TOKEN_CLS": _CLASSIFIER,
    "QUESTION_ANS": _ENCODER,
    "FEATURE_EXTRACTION": _ENCODER,
}
_LARGEST_MODULE_LIST = 1 << 20


def why_it_cannot_chat(folder: Path) -> str | None:
    """What a model is instead, and how that shows. None also if its config is yet to be saved."""
    modules, config_file = folder / "modules.json", folder / "config.json"
    # Sentence Transformers keeps the architecture of the language model that it began with.
    if modules.is_file() and b'.Pooling"' in read_at_most(modules, _LARGEST_MODULE_LIST):
        return f"{_ENCODER} (its modules.json has a pooling layer)"
    config = read_json(config_file) if config_file.is_file() else {}
    names = config.get("architectures")
    name = str(names[0]) if names and isinstance(names, list) else ""
    for pattern, kind in _ARCHITECTURES.items():
        if re.search(pattern, name):
            return f"{kind} ({name})"
    generates = _GENERATING.search(name) or "AutoModelForCausalLM" in (config.get("auto_map") or ())
    return f"{_ENCODER} ({name})" if name.endswith("Model") and not generates else None


def why_an_adapter_cannot_chat(task_type: object) -> str | None:
    kind = _ADAPTER_TASKS.get(str(task_type))
    return kind and f"{kind} (task_type {task_type})"


def cannot_chat(source: str, cause: str) -> UsageError:
    return UsageError(
        f"{source} cannot chat: {cause}. Name a model that generates text. If this one does, add "
        "`--runner generate` to its vLLM arguments."
    )
