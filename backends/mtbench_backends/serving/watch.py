"""Checkpoints as a trainer saves them."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from pathlib import Path

from anyio import to_thread

from mtbench_backends.activity import Activity
from mtbench_backends.errors import UsageError
from mtbench_backends.serving.checkpoints import Checkpoint, Finder, no_checkpoints
from mtbench_backends.serving.hashing import Stamp, stamp
from mtbench_backends.serving.reader import Reader
from mtbench_backends.serving.settings import ServingSettings

POLL_SECONDS = 1.0
# Complete weights are not enough: the tokenizer and the template are written after them.
QUIET_SECONDS = 3.0
_WEIGHTS = (".safetensors", ".bin")
# Not logs, which a trainer may go on writing beside its weights.
_SAVED = (*_WEIGHTS, ".pt", ".json", ".jinja", ".model", ".tiktoken")


async def watch(
    sources: Iterable[str], settings: ServingSettings, activity: Activity, idle_seconds: float
) -> AsyncIterator[Checkpoint]:
    """Yields each checkpoint once for each time it is saved, until `idle_seconds` pass with none.

    Those that never became usable come last, so that they are reported like any other.
    """
    watcher = await to_thread.run_sync(
        _Watcher, list(sources), settings, activity, abandon_on_cancel=True
    )
    while True:
        for checkpoint in await to_thread.run_sync(watcher.look, abandon_on_cancel=True):
            yield checkpoint
        if watcher.idle_seconds() >= idle_seconds and not watcher.settling:
            break
        await asyncio.sleep(POLL_SECONDS)
    for checkpoint in watcher.unusable:
        yield checkpoint
    if watcher.empty_sources:
        raise no_checkpoints(watcher.empty_sources[0])


class _Watcher:
    def __init__(self, sources: list[str], settings: ServingSettings, activity: Activity) -> None:
        self.empty_sources = list(sources)
        self.unusable: list[Checkpoint] = []
        self.settling = False
        self._sources = sources
        self._activity = activity
        self._finder = Finder(settings, activity)
        self._reader = Reader(activity)
        self._given: dict[str, set[Stamp]] = {}  # With the stamps of the weights then.
        self._seen: dict[Path, tuple[set[Stamp], float]] = {}
        self._last_change = time.monotonic()
        self._from_hub: dict[str, list[Checkpoint]] = {}
        for source in sources:
            if not self._finder.on_disk(source):
                try:
                    self._from_hub[source] = [self._finder.on_hub(source)]
                except UsageError:
                    activity.tell(f"{source} has no checkpoint yet; waiting for the first.")

    def idle_seconds(self) -> float:
        return time.monotonic() - self._last_change

    def look(self) -> list[Checkpoint]:
        """The checkpoints that have become ready."""
        awaited = self.unusable
        ready, self.unusable, self.settling = [], [], False
        for source in self._sources:
            for checkpoint in self._from_hub.get(source) or self._finder.on_disk(source):
                if source in self.empty_sources:
                    self.empty_sources.remove(source)
                # A trainer that goes back to an earlier step saves over it. Deleting is no news.
                saved, given = (
                    _stamps(checkpoint.path, _WEIGHTS),
                    self._given.get(checkpoint.source),
                )
                if given is not None and saved <= given:
                    continue
                if source not in self._from_hub and not self._is_quiet(checkpoint.path):
                    self.settling = True
                elif self._is_usable(checkpoint):
                    self._given[checkpoint.source] = saved
                    ready.append(checkpoint)
        for checkpoint in awaited:
            if not checkpoint.path.exists():
                self._activity.tell(f"{checkpoint.label} was deleted before it became usable.")
        return ready

    def _is_usable(self, checkpoint: Checkpoint) -> bool:
        try:
            self._reader.read(checkpoint)
        except UsageError as error:
            reason = str(error).partition(" If the trainer")[0]
            self._activity.tell(f"Waiting for {checkpoint.label}: {reason}")
            self.unusable.append(checkpoint)
            return False
        return True

    def _is_quiet(self, folder: Path) -> bool:
        stamps = _stamps(folder, _SAVED)
        if folder not in self._seen or self._seen[folder][0] != stamps:
            # By our own clock, since a file server's may be minutes off.
            self._last_change = time.monotonic()
            self._seen[folder] = stamps, self._last_change
        return time.monotonic() - self._seen[folder][1] >= QUIET_SECONDS


def _stamps(folder: Path, suffixes: tuple[str, ...]) -> set[Stamp]:
    try:
        files = [file for file in folder.iterdir() if file.suffix in suffixes and file.is_file()]
    except OSError:
        return set()
    return set(filter(None, map(stamp, files)))
