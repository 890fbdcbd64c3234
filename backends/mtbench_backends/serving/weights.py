"""Weight files: finding them, seeing whether the trainer has finished them, and hashing them."""

import asyncio
import contextlib
import hashlib
import re
import shlex
import threading
import time
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from platformdirs import user_cache_path

from mtbench_backends.errors import UsageError
from mtbench_backends.store.jsonl import digest

# In the order that engines prefer them. Optimiser state and trainer arguments match none.
MODEL_WEIGHTS = (r"model(-.+)?\.safetensors(-.+\.safetensors)?", r"pytorch_model(-.+)?\.bin")
ADAPTER_WEIGHTS = (r"adapter_model\.safetensors", r"adapter_model\.bin")
_LARGEST_HEADER = 100_000_000  # The safetensors format's own limit.
_FLOATS = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}  # NumPy has no bfloat16.

_MEGATRON = (
    "python -m verl.model_merger merge --backend megatron "
    "--local_dir {folder} --target_dir {folder}/huggingface"
)
# What trainers leave when each rank saves its own part, and the command that joins the parts.
_MERGE_COMMANDS = {
    "model_world_size_*_rank_*.pt": "python -m verl.model_merger merge --backend fsdp "
    "--local_dir {folder} --target_dir {folder}/huggingface",
    "dist_ckpt": _MEGATRON,
    "model/dist_ckpt": _MEGATRON,
    "consolidate.sh": "bash {folder}/consolidate.sh",
    "global_step*/*_model_states.pt": "python {folder}/zero_to_fp32.py {folder} {folder} "
    "--safe_serialization",
    "pytorch_model_fsdp_0": "accelerate merge-weights {folder}/pytorch_model_fsdp_0 {folder}",
    "*.distcp": "accelerate merge-weights {folder} {folder}",
}

_CHUNK = 8 << 20
_SECOND = 10**9


class Tensor(msgspec.Struct):
    dtype: str = ""
    shape: list[int] = []
    data_offsets: tuple[int, int] = (0, 0)


class _ShardIndex(msgspec.Struct):
    weight_map: dict[str, str]


def weight_files(folder: Path, kinds: tuple[str, ...]) -> list[Path]:
    """The files of the first kind that the folder has, complete or not."""
    files = sorted(folder.iterdir())
    for kind in kinds:
        if found := [file for file in files if re.fullmatch(kind, file.name)]:
            return found
    return []


def has_weights(folder: Path) -> bool:
    kinds = MODEL_WEIGHTS + ADAPTER_WEIGHTS
    try:
        return bool(weight_files(folder, kinds))
    except FileNotFoundError:  # Deleted as we looked.
        return False


def merge_command(folder: Path) -> str | None:
    """How to turn the sharded trainer state in this folder into weights, if it holds any."""
    for pattern, command in _MERGE_COMMANDS.items():
        if any(folder.glob(pattern)):
            return command.format(folder=shlex.quote(str(folder)))
    return None


def with_index(files: list[Path]) -> list[Path]:
    """The shards that the index names, then the index; or the one file of a small model."""
    folder, first = files[0].parent, files[0]
    whole = "model.safetensors" if first.suffix == ".safetensors" else "pytorch_model.bin"
    index = folder / f"{whole}.index.json"
    if not index.exists():
        if len(files) > 1 or re.search(r"-of-0*(?!0*1\.)\d+\.", first.name):
            raise half_written(index)
        return files
    if (folder / whole).exists() and len(files) > 1:
        # One is left from an earlier save, and the two engines would pick different ones.
        raise UsageError(f"{folder} has both {whole} and shards. Remove the older of the two.")
    if files == [folder / whole]:
        return files
    try:
        names = msgspec.json.decode(index.read_bytes(), type=_ShardIndex).weight_map.values()
    except msgspec.DecodeError:
        raise half_written(index) from None
    return [*sorted({folder / Path(name).name for name in names}), index]


def tensors_in(file: Path) -> dict[str, Tensor]:
    """A safetensors file's table of contents (others have none). Raises if it is cut short."""
    if not file.exists():
        raise half_written(file)
    with file.open("rb") as stream:
        start = stream.read(8)
        if file.suffix == ".bin":
            # PyTorch writes a zip, whose directory comes last. Before 1.6 it wrote a pickle.
            if not (start.startswith(b"\x80") or zipfile.is_zipfile(stream)):
                raise half_written(file)
        elif file.suffix == ".safetensors":
            header = stream.read(min(int.from_bytes(start, "little"), _LARGEST_HEADER))
            try:
                entries = msgspec.json.decode(header, type=dict[str, msgspec.Raw])
                entries.pop("__metadata__", None)
                tensors = {n: msgspec.json.decode(raw, type=Tensor) for n, raw in entries.items()}
            except (msgspec.DecodeError, UnicodeDecodeError):
                raise half_written(file) from None
            data = max((tensor.data_offsets[1] for tensor in tensors.values()), default=0)
            if file.stat().st_size != stream.tell() + data:
                raise half_written(file)
            return tensors
    return {}


def has_copied_head(tables: dict[Path, dict[str, Tensor]]) -> bool:
    """Whether the output layer is stored as a copy of the embeddings."""
    starts = list(_starts(tables, "lm_head.weight", "embed_tokens.weight", "wte.weight"))
    return len(set(starts)) < len(starts)


def adapts_embeddings(adapter_tensors: Iterable[str]) -> bool:
    return any(re.search(r"lora_embedding_|(lm_head|embed_out)\.lora_", n) for n in adapter_tensors)


def replaced_embeddings(adapter_file: Path, base_files: list[Path]) -> str | None:
    """A whole matrix that PEFT saved with an adapter, if it is not the base's (new tokens, say)."""
    for name, tensor in tensors_in(adapter_file).items():
        if not name.endswith(".base_layer.weight"):
            continue
        layer = name.removeprefix("base_model.model.").removesuffix(".base_layer.weight")
        for file in base_files:
            base = tensors_in(file).get(f"{layer}.weight")
            if base and not _are_alike(adapter_file, tensor, file, base):
                return layer
    return None


def _are_alike(file: Path, tensor: Tensor, other_file: Path, other: Tensor) -> bool:
    """Equal up to rounding, as the trainer may have held the base in another precision."""
    import numpy as np

    if tensor.shape != other.shape or not {tensor.dtype, other.dtype} <= _FLOATS.keys():
        return tensor.shape == other.shape
    pairs = zip(_values(file, tensor), _values(other_file, other), strict=True)
    return all(np.allclose(mine, theirs, rtol=2**-7, atol=1e-6) for mine, theirs in pairs)


def _values(file: Path, tensor: Tensor) -> Iterator[Any]:
    import numpy as np

    kind = np.dtype(_FLOATS[tensor.dtype])
    for chunk in _chunks(file, tensor, kind.itemsize << 20):
        values = np.frombuffer(chunk, kind)
        yield (values.astype("<u4") << 16).view("<f4") if tensor.dtype == "BF16" else values


def _starts(tables: dict[Path, dict[str, Tensor]], *endings: str) -> Iterator[bytes]:
    """The first bytes of each tensor with such a name, which are enough to tell two apart."""
    for file, tensors in tables.items():
        for name, tensor in tensors.items():
            if name.endswith(endings):
                yield next(_chunks(file, tensor, 65_536), b"")


def _chunks(file: Path, tensor: Tensor, size: int) -> Iterator[bytes]:
    begin, end = tensor.data_offsets
    with file.open("rb") as stream:
        stream.seek(8 + int.from_bytes(stream.read(8), "little") + begin)
        for at in range(begin, end, size):
            yield stream.read(min(size, end - at))


def half_written(file: Path) -> UsageError:
    state = "cut short or damaged" if file.exists() else "missing"
    return UsageError(
        f"{file} is {state}. If the trainer is still saving it, try again later or use --watch."
    )


class Stamp(NamedTuple):
    """What the file system says of a file. A cached hash holds while this stays the same."""

    size: int
    modified_ns: int
    # Unlike the time above, `cp -p` and `rsync -t` cannot set this one back.
    changed_ns: int


def stamp(file: Path) -> Stamp | None:
    try:
        status = file.stat()
    except OSError:
        return None
    return Stamp(status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def cached_hash(file: Path, stamped: Stamp | None) -> str | None:
    with contextlib.suppress(OSError, UnicodeDecodeError):
        if len(value := _hash_cache_file(file, stamped).read_text()) == 64:
            return value
    return None


async def hash_file(file: Path, stamped: Stamp | None) -> str:
    """Reading the file also brings it into the page cache, from which the engine loads it."""
    if known := cached_hash(file, stamped):
        return known
    cancelled = threading.Event()
    try:
        return await asyncio.to_thread(_hash, file, stamped, cancelled)
    finally:
        cancelled.set()


def _hash(file: Path, stamped: Stamp | None, cancelled: threading.Event) -> str:
    started, sha = time.time_ns(), hashlib.sha256()
    with file.open("rb", buffering=0) as stream:
        while chunk := stream.read(_CHUNK):
            if cancelled.is_set():
                return ""
            sha.update(chunk)
    if stamped and stamp(file) == stamped:
        # A write in the same tick of the file system's clock would leave the stamp as it is.
        tick = _SECOND // 50 if stamped.changed_ns % _SECOND else 2 * _SECOND
        if abs(started - stamped.changed_ns) > tick:
            with contextlib.suppress(OSError):  # A read-only cache only costs time.
                cache_file = _hash_cache_file(file, stamped)
                cache_file.parent.mkdir(parents=True, exist_ok=True)
                cache_file.write_text(sha.hexdigest())
    return sha.hexdigest()


def _hash_cache_file(file: Path, stamped: Stamp | None) -> Path:
    key = digest([bytes(file.resolve()).hex(), *(stamped or ())])
    return user_cache_path("mtbench") / "hashes" / key
