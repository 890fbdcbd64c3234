"""What a server says of itself, beside its replies. None has to say anything."""

import re
from contextlib import suppress

import msgspec
from msgspec import Struct

from mtbench_backends.errors import Error
from mtbench_backends.identity.probe import together
from mtbench_backends.remote import Remote

_ENGINES = {"vllm": "vLLM", "sglang": "SGLang", "llamacpp": "llama.cpp", "library": "Ollama"}
_STARTED = re.compile(rb"^process_start_time_seconds(?:\{.*\})? (\S+)$", re.MULTILINE)


class Server(Struct, frozen=True):
    engine: str = ""
    # When the process started, and the version that someone gave its weights. Empty unless both
    # are known, since only together do they vouch for the weights.
    process: str = ""


class _Listed(Struct):
    id: str = ""
    owned_by: str | None = None
    parent: str | None = None


class _Said(Struct):
    """The fields that we read, of whichever route."""

    data: list[_Listed] = []
    version: str = ""
    build_info: str = ""
    weight_version: str = "default"


async def server_of(remote: Remote) -> Server:
    listed = (await _said(remote, "/v1/models")).data
    ours = next((each for each in listed if each.id == remote.name), None)
    engine = _ENGINES.get(next((each.owned_by for each in listed), None) or "", "")
    if engine == "llama.cpp":
        return Server(f"{engine} {(await _said(remote, '/props')).build_info}".strip())
    if engine != "vLLM":
        return Server(engine)
    release, weights = await together(_said(remote, each) for each in ("/version", "/weight_info"))
    engine = f"{engine} {release.version}".strip()
    # An adapter can be loaded again under its name, while its base keeps its version.
    if weights.weight_version == "default" or not ours or ours.parent:
        return Server(engine)
    started = _STARTED.search(await _get(remote, "/metrics"))
    return Server(
        engine, f"{started[1].decode('latin-1')} {weights.weight_version}" if started else ""
    )


async def _said(remote: Remote, route: str) -> _Said:
    try:
        return msgspec.json.decode(await _get(remote, route), type=_Said)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return _Said()


async def _get(remote: Remote, route: str) -> bytes:
    with suppress(Error):  # The probe waits for a server that is down, and says so.
        return await remote.get(route) or b""
    return b""
