"""What a checkpoint consists of: exactly the files and texts that an engine will be shown."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from mtbench_backends.errors import UsageError
from mtbench_backends.files import read_at_most
from mtbench_backends.jsonl import digest
from mtbench_backends.serving import weights
from mtbench_backends.serving.hashing import Stamp, stamp

_VOCABULARIES = ("tokenizer.json", "tokenizer.model", "vocab.*", "spiece.model", "*tiktoken*")
_TOKENIZER_EXTRAS = (
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "merges.txt",
    "tokenization_*.py",
)
_MODEL_EXTRAS = ("*processor_config.json", "*quant*_config.json")
_TEMPLATE_FILES = ("chat_template.jinja", "chat_template.json", "tokenizer_config.json")
_LARGEST_TEMPLATE = 16 << 20
_LARGEST_JSON = 512 << 20
# These differ between saves of one model, and no engine's reply depends on them.
_BOOKKEEPING = ("transformers_version", "_name_or_path", "use_cache")


class Contents(msgspec.Struct, frozen=True):
    """For an adapter, the first four are its base model's."""

    config: dict[str, Any]
    tensor_names: list[str]
    layout: str  # A hash of what a reload cannot change about the tensors.
    weights: list[Path]
    support: list[Path]  # The tokenizer, and other small files that an engine reads.
    template: str
    token_ids: dict[str, Any]
    adapter_config: dict[str, Any]
    adapter_weights: list[Path]
    stamps: dict[Path, Stamp | None]

    def verify(self, *, loaded: bool = False) -> None:
        """Raise if a file has changed since it was read. Once `loaded`, it may be deleted."""
        for file, before in self.stamps.items():
            now = stamp(file)
            if now is None and not loaded:
                raise UsageError(f"{file} was deleted before it could be loaded.")
            if now not in (before, None):
                raise UsageError(f"{file} changed while in use. Run again for the new weights.")


def read_contents(
    folder: Path,
    *,
    spare_tokenizer: Path | None,
    choose_template: Callable[[str | None], str | None],
    find_base: Callable[[str, str | None], Path],
) -> Contents:
    """Raises UsageError, saying what to do, unless an engine can serve the folder."""
    base, adapter_config = folder, {}
    adapter_weights = weights.weight_files(folder, weights.ADAPTER_WEIGHTS)
    adapters = adapter_weights or _matching(folder, "lora_adapter/adapter_model.*")
    if adapters and weights.weight_files(folder, weights.MODEL_WEIGHTS):
        raise UsageError(
            f"{folder} holds both full weights and an adapter, and either could be the model. "
            f"Move {adapters[0].name} away if it is merged in, or the full weights if it is not."
        )
    if adapter_weights:
        adapter_config = read_json(folder / "adapter_config.json")
        base = _base_of(folder, adapter_config, find_base)
    if not (shards := weights.weight_files(base, weights.MODEL_WEIGHTS)):
        if command := weights.merge_command(base):
            raise UsageError(f"{base} holds sharded trainer state. Merge it with: {command}")
        raise weights.half_written(base / "model.safetensors")
    shards = weights.with_index(shards)
    config = read_json(base / "config.json")

    places = [place for place in (folder, spare_tokenizer, base) if place]
    tokenizer = next((place for place in places if has_tokenizer(place)), None)
    if tokenizer is None:
        raise UsageError(f"{folder} has no tokenizer. Name one with --tokenizer FOLDER_OR_ID.")
    support = _matching(base, *_MODEL_EXTRAS, *(["*.py"] if "auto_map" in config else []))
    support += _matching(tokenizer, *_VOCABULARIES, *_TOKENIZER_EXTRAS)
    template = choose_template(next(filter(None, map(_template_in, places)), None))
    if not template:
        raise UsageError(
            f"{folder} has no chat template. Give the one that it was trained with: "
            "--chat-template FILE."
        )
    generation = _matching(base, "generation_config.json") + _matching(
        folder, "generation_config.json"
    )
    token_ids = {
        name: value
        for source in (config.get("text_config") or {}, config, *map(read_json, generation))
        for name in ("bos_token_id", "eos_token_id", "pad_token_id")
        if (value := source.get(name)) is not None
    }

    stamps = {file: stamp(file) for file in shards + adapter_weights + support}
    tables = {file: weights.tensors_in(file) for file in shards}
    shapes = {name: [t.dtype, t.shape] for table in tables.values() for name, t in table.items()}
    for file in adapter_weights:
        weights.tensors_in(file)
    for file in support:
        if file.suffix == ".json" and not _ends_like_json(file):
            raise weights.half_written(file)
    return Contents(
        {name: value for name, value in config.items() if name not in _BOOKKEEPING},
        [sys.intern(name) for name in shapes],
        # vLLM ties the two at launch if they are equal, and a reload would leave them tied.
        digest([shapes, weights.has_copied_head(tables)]),
        shards,
        support,
        template,
        token_ids,
        adapter_config,
        adapter_weights,
        stamps,
    )


def has_tokenizer(folder: Path) -> bool:
    return bool(_matching(folder, *_VOCABULARIES))


def read_json(file: Path) -> dict[str, Any]:
    try:  # Python's own parser, as Transformers writes Infinity into some configs.
        return dict(json.loads(read_at_most(file, _LARGEST_JSON)))
    except (FileNotFoundError, ValueError, TypeError):
        raise weights.half_written(file) from None


def read_template(file: Path) -> str | None:
    """The template in a Jinja file, or in a JSON file such as tokenizer_config.json."""
    if file.suffix != ".json":
        try:
            text = read_at_most(file, _LARGEST_TEMPLATE).decode("utf-8-sig")
            return text.replace("\r\n", "\n")
        except UnicodeDecodeError:
            raise UsageError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    template = read_json(file).get("chat_template")
    if isinstance(template, list):
        template = {entry["name"]: entry["template"] for entry in template}
    return template.get("default") if isinstance(template, dict) else template


def _template_in(folder: Path) -> str | None:
    files = (folder / name for name in _TEMPLATE_FILES)
    return next(filter(None, (read_template(file) for file in files if file.exists())), None)


def _base_of(
    folder: Path, adapter_config: dict[str, Any], find_base: Callable[[str, str | None], Path]
) -> Path:
    if (kind := adapter_config.get("peft_type", "LORA")) != "LORA":
        raise UsageError(
            f"{folder} is a {kind} adapter, and only LoRA can be served. "
            "Merge it into its base with PEFT's merge_and_unload()."
        )
    try:
        if not (name := adapter_config.get("base_model_name_or_path")):
            raise UsageError("none is named")
        return find_base(name, adapter_config.get("revision"))
    except UsageError as error:
        raise UsageError(
            f"The base model of {folder} cannot be found ({error}). "
            "Correct base_model_name_or_path in its adapter_config.json."
        ) from None


def _matching(folder: Path, *patterns: str) -> list[Path]:
    return sorted({file for pattern in patterns for file in folder.glob(pattern) if file.is_file()})


def _ends_like_json(file: Path) -> bool:
    """Spares every rerun the parsing of a vocabulary of many megabytes."""
    with file.open("rb") as stream:
        stream.seek(max(0, file.stat().st_size - 64))
        return stream.read().rstrip().endswith(b"}")
