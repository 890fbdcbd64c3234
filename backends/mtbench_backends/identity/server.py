"""Probing a server: which weights it has at first, and whether it still has them later."""

import asyncio
import re
from contextlib import suppress
from enum import Enum, auto

import msgspec
from msgspec import Struct

from mtbench_backends.errors import Error
from mtbench_backends.identity.guard import several_models
from mtbench_backends.identity.probe import (
    ProbeResult,
    gather_or_cancel,
    run_probe,
    run_quick_probe,
    run_serial_probe,
    within_rounding,
)
from mtbench_backends.remote import Remote

_ENGINES = {"vllm": "vLLM", "sglang": "SGLang", "llamacpp": "llama.cpp", "library": "Ollama"}
_STARTED = re.compile(rb"^process_start_time_seconds(?:\{.*\})? (\S+)$", re.MULTILINE)


class ServerInfo(Struct, frozen=True):
    """What a server says of itself, beside its replies. None has to say anything."""

    engine: str = ""
    # When the process started, and the version that someone gave its weights. Empty unless both
    # are known, since only together do they identify the weights.
    process: str = ""


class FirstProbe(Struct, frozen=True):
    """A server as it was when its model was identified."""

    result: ProbeResult
    server: ServerInfo
    lost_connections: int  # At its address, until then.
    thinks: bool  # Whether anything so far, the probe included, was a sign of thinking.


class Drift(Enum):
    """How a later probe differs from the first."""

    NONE = auto()  # The probe came again, to the last bit or character.
    NOISE = auto()  # It differs by what rounding could explain, and from itself.
    NEAR = auto()  # Other weights, which earlier probes may have taken for noise.
    FAR = auto()  # Other weights, which any earlier probe would have shown.


async def probe_server(remote: Remote) -> ProbeResult:
    result = await run_probe(remote)
    if result.of_several_models:
        raise several_models(result.models)
    return result


async def take_first_probe(remote: Remote, *, retake_if_noisy: bool) -> FirstProbe:
    lost = remote.lost_connections
    asking = asyncio.ensure_future(_server_info(remote))
    try:
        result = await probe_server(remote)
        server = await asking
    finally:
        asking.cancel()
    if remote.lost_connections != lost:  # The server was still starting.
        lost, server = remote.lost_connections, await _server_info(remote)
    if retake_if_noisy and not result.steady:
        result = await _probe_idle_server(remote, result)
    return FirstProbe(result, server, lost, remote.thinks)


class DriftDetector:
    def __init__(self, remote: Remote, first: FirstProbe) -> None:
        self.first, self._remote = first, remote
        self._noisy = False  # Under load. Then only an idle server can show a near change.

    async def measure(self, *, thorough: bool) -> Drift:
        """Four tiny calls, unless they differ. `thorough` is worth a stall, as at the end."""
        remote, first = self._remote, self.first.result
        quick = await run_quick_probe(remote, first)
        if quick == first.probe:
            return Drift.NONE
        if self.first.server.process and await self._has_another_weight_version():
            return Drift.NEAR
        far = not within_rounding(quick, first.probe)
        if not far and (not first.steady or (self._noisy and not thorough)):
            return Drift.NOISE
        now = await probe_server(remote)
        # What a steady server said was no noise, even if the first weights are back by now.
        if (far and now.steady) or not within_rounding(now.probe, first.probe):
            return Drift.FAR
        self._noisy = True
        if not (first.steady and (now.steady or thorough)):
            return Drift.NOISE
        now = await _probe_idle_server(remote, first)
        if not now.steady:
            return Drift.NOISE
        return Drift.NONE if now.probe == first.probe else Drift.NEAR

    async def is_unchanged(self) -> bool:
        return await self.measure(thorough=True) in (Drift.NONE, Drift.NOISE)

    async def _has_another_weight_version(self) -> bool:
        version = (await _server_info(self._remote)).process.partition(" ")[2]
        return version not in ("", self.first.server.process.partition(" ")[2])


async def _probe_idle_server(remote: Remote, like: ProbeResult) -> ProbeResult:
    """It holds back all our other calls to the server, and so stalls the run."""
    async with remote.alone():
        return await run_serial_probe(remote, like)


class _ListedModel(Struct):
    id: str = ""
    owned_by: str | None = None
    parent: str | None = None


class _RouteFields(Struct):
    """The fields that we read, of whichever route."""

    data: list[_ListedModel] = []
    version: str = ""
    build_info: str = ""
    weight_version: str = "default"


async def _server_info(remote: Remote) -> ServerInfo:
    listed = (await _read_route(remote, "/v1/models")).data
    ours = next((each for each in listed if each.id == remote.name), None)
    engine = _ENGINES.get(next((each.owned_by for each in listed), None) or "", "")
    if engine == "llama.cpp":
        return ServerInfo(f"{engine} {(await _read_route(remote, '/props')).build_info}".strip())
    if engine != "vLLM":
        return ServerInfo(engine)
    release, weights = await gather_or_cancel(
        _read_route(remote, each) for each in ("/version", "/weight_info")
    )
    engine = f"{engine} {release.version}".strip()
    # An adapter can be loaded again under its name, while its base keeps its version.
    if weights.weight_version == "default" or not ours or ours.parent:
        return ServerInfo(engine)
    started = _STARTED.search(await _get(remote, "/metrics"))
    return ServerInfo(
        engine, f"{started[1].decode('latin-1')} {weights.weight_version}" if started else ""
    )


async def _read_route(remote: Remote, route: str) -> _RouteFields:
    try:
        return msgspec.json.decode(await _get(remote, route), type=_RouteFields)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return _RouteFields()


async def _get(remote: Remote, route: str) -> bytes:
    with suppress(Error):  # The probe waits for a server that is down, and says so.
        return await remote.get(route) or b""
    return b""
