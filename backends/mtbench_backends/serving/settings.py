"""What a user can set about the servers that we launch. Each field is a command-line flag."""

from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta


@dataclass(frozen=True, kw_only=True)
class ServingSettings:
    engine: Annotated[
        Literal["vllm", "transformers"] | None,
        Meta(description="What serves checkpoints. Default: vllm where it is installed."),
    ] = None
    gpus: Annotated[
        str | None,
        Meta(
            description="Use exactly these GPUs, such as 0,1 (as nvidia-smi numbers them), and "
            "of a busy one only what is needed. Default: the idle ones in CUDA_VISIBLE_DEVICES."
        ),
    ] = None
    tensor_parallel: Annotated[
        int,
        Meta(gt=0, description="GPUs for each vLLM server, unless a model has its own setting."),
    ] = 1
    vllm_args: Annotated[
        str, Meta(description="More arguments for `vllm serve`, as one quoted string.")
    ] = ""
    tokenizer: Annotated[
        str | None,
        Meta(description="A folder or hub id with the tokenizer for the checkpoints under test."),
    ] = None
    chat_template: Annotated[
        str | None,
        Meta(description="A Jinja file with the chat template for the checkpoints under test."),
    ] = None
    ray: Annotated[
        str | None,
        Meta(description="Serve on the GPUs of the Ray cluster at this address, or `auto`."),
    ] = None
