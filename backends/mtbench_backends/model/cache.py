"""One model's part of the journal: its keys, its stored calls, and what they cost."""

from collections.abc import Iterator
from typing import Any

from mtbench_backends.calls import NOTHING, Reply, Request, Usage
from mtbench_backends.errors import Error
from mtbench_backends.model.contract import Model, VerdictReader
from mtbench_backends.store.journal import Call, CallRow, Journal, hash_of, key_of


class Cache:
    def __init__(self, journal: Journal, model: Model, settings: dict[str, Any]) -> None:
        self.journal = journal
        self.settings = settings  # Those that can change a reply.
        self.identity = ""
        # What this run paid for, and what it found in the journal.
        self.new = NOTHING
        self.cached = NOTHING
        self._model = model
        self._settings_hash = hash_of(settings)
        self._former_settings: list[dict[str, Any]] = []

    async def identify(self, reader: VerdictReader | None = None) -> str:
        """Keys are made with the identity, so this comes first, and again if the model changes."""
        self.identity = await self._model.identify(reader)
        self._former_settings = self.journal.former_settings(self.identity, self.settings)
        return self.identity

    def key(self, request: Request) -> str:
        return key_of(self.identity, self.settings, request)

    async def claim(self, key: str) -> None:
        """Wait until nobody else asks for this key. The caller must `release` it."""
        await self.journal.claim(key)

    def release(self, key: str) -> None:
        self.journal.release(key)

    def find(self, key: str, request: Request) -> list[Call]:
        """The trusted calls of this request, the earliest first, with those under older keys."""
        calls = self._trusted(key)
        for settings in self._former_settings:
            calls = self._trusted(key_of(self.identity, settings, request)) + calls
        return calls

    def has(self, request: Request) -> bool:
        return bool(self._trusted(self.key(request)))

    def rows(self) -> Iterator[CallRow]:
        """The model's stored replies, the latest first."""
        return (row for _, row in self.journal.replies_of(self.identity, self.settings))

    def count_hit(self, call: Call) -> None:
        self.cached += call.usage

    def prepare_to_write(self) -> None:
        """Raises, before a call is paid for, if its reply could not be stored."""
        self.journal.open()

    def write(self, key: str, request: Request, reply: Reply) -> Call:
        if not reply.parts:  # The calls behind such a reply were counted where they were made.
            self.new += reply.usage
        return self.journal.write(key, self.identity, request, reply, self._settings_hash)

    def write_failure(self, key: str, request: Request, error: Error) -> Usage:
        """Returns what all the failures of this request were billed."""
        self.new += error.paid
        return self.journal.write_failure(key, self.identity, request, error)

    def _trusted(self, key: str) -> list[Call]:
        calls = self.journal.find_all(key)
        return calls and [call for call in calls if self._model.trusts(call.ref, call.at)]
