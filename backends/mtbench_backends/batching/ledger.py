"""What a run folder knows of one model's batches. Each step is written before the next is taken."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, Protocol

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace

from mtbench_backends.activity import Activity
from mtbench_backends.errors import CannotWrite, UsageError
from mtbench_backends.pacing.budget import Budget
from mtbench_backends.store.files import write_whole
from mtbench_backends.store.jsonl import FORMAT, Appender, read_rows
from mtbench_backends.wire.failures import Response


class SentRequest(Struct, frozen=True, array_like=True):
    """A request in a batch, without its text."""

    max_tokens: int
    fields: dict[str, Any]
    body: str  # A digest.


class BatchResult(Struct, frozen=True):
    """What the provider would have answered to the request, had it come alone."""

    key: str
    status: int
    body: Any

    @property
    def response(self) -> Response:
        return Response(self.status, {}, msgspec.json.encode(self.body))


class Batch(Struct, frozen=True, omit_defaults=True):
    """A row holds a name and what one step added, so a batch's rows can be read in any order."""

    v: int
    name: str  # Our own, since the provider's id comes only after the batch is paid for.
    # Recorded before anything is sent.
    number: int = 0  # Orders the batches, since the clocks of two machines may disagree.
    at: float = 0.0
    requests: dict[str, SentRequest] = {}  # By their keys in the journal.
    settings: str = ""  # A digest of those that change replies.
    most_dollars: float = 0.0
    # The candidates of the run that sent it, each by a digest, with its #REV if it needs one.
    candidates: dict[str, str] = {}
    # What finds the batch if we never learn its id: its input file, or the provider's time. It is
    # recorded before the batch is created, so a batch without it surely does not exist.
    search_hint: str = msgspec.field(default="", name="clue")
    id: str = ""
    cancelled: bool = False  # From the moment that we ask for it, or the provider says so.
    given_up: bool = False  # The provider did not know it, but may under another key.
    # Once it has ended and its outcomes are in the folder.
    ended: bool = False
    answered: int = 0  # The outcomes, good or bad.
    replies: int = 0  # The good ones.
    dollars: float = 0.0
    problem: str = ""  # Why the provider would not run it.
    # Why requests were rejected, keyed by the field that was named, or else by the same words.
    rejections: dict[str, str] = {}
    files: list[str] = []  # At the provider.
    deleted: bool = False

    @property
    def pending(self) -> bool:
        return not (self.ended or self.given_up)


_ROWS = msgspec.json.Decoder(Batch)
_OUTCOMES = msgspec.json.Decoder(BatchResult)


class Candidates(Protocol):
    """The models that answer in a run. They are identified only after the network is made."""

    def revisions_for_batch(self) -> Mapping[str, str]:
        """What a batch that is sent now records as its `candidates`."""


class Ledger:
    """One model's batches, as an append-only log. Write to it only while it is `locked`.

    Every write is synced, to survive a power cut and to reach the next machine that takes the lock.
    """

    def __init__(self, folder: Path, budget: Budget | None, activity: Activity) -> None:
        self.batches: dict[str, Batch] = {}
        self._folder, self._budget, self._activity = folder, budget, activity
        self._file = Appender(folder)
        self._sizes: dict[Path, int] = {}
        self._latest: dict[str, str] = {}
        self._outcomes: dict[str, dict[str, BatchResult]] = {}
        self._rejections: dict[str, dict[tuple[str, str], None]] = {}  # Ordered sets.
        self._charged: dict[
            str, float
        ] = {}  # The dollars that each batch has taken from the budget.
        self._task_lock = asyncio.Lock()
        self._refresh()
        self.resumed = bool(self.pending)

    @property
    def pending(self) -> list[Batch]:
        return [batch for batch in self.batches.values() if batch.pending]

    @property
    def pending_requests(self) -> int:
        return sum(len(batch.requests) for batch in self.pending)

    def latest(self, key: str) -> Batch | None:
        """A request is sent again only once its earlier batches have ended with nothing for it."""
        return self.batches.get(self._latest.get(key, ""))

    def times_run(self, key: str, sent: SentRequest) -> int:
        """How many batches the provider has taken on with this very request."""
        run = (b for b in self.batches.values() if b.id and not (b.problem or b.cancelled))
        return sum(batch.requests.get(key) == sent for batch in run)

    def seen_pending(self, batch: Batch) -> bool:
        """Whether this command has seen the batch running, and not only its stored end."""
        return batch.name in self._charged

    def rejections(self, settings: str) -> Iterable[tuple[str, str]]:
        """Each field and its words. What is rejected under some settings may pass under others."""
        return self._rejections.get(settings, {})

    @asynccontextmanager
    async def locked(self) -> AsyncIterator[None]:
        """Keep other jobs out, and take in what they have added."""
        from filelock import AsyncFileLock

        lock = AsyncFileLock(self._folder / ".lock", run_in_executor=False)
        async with self._task_lock:
            try:
                await lock.acquire()
            except OSError as error:
                raise CannotWrite(f"cannot lock {lock.lock_file}: {error.strerror}") from error
            try:
                self._refresh()
                yield
            finally:
                await lock.release()

    def record_intent(
        self,
        requests: dict[str, SentRequest],
        settings: str,
        most_dollars: float,
        candidates: Mapping[str, str] = {},
    ) -> Batch:
        return self.record(
            Batch(FORMAT, os.urandom(8).hex()),
            number=len(self.batches) + 1,
            at=time.time(),
            requests=requests,
            settings=settings,
            most_dollars=most_dollars,
            candidates=dict(candidates),
        )

    def record(self, batch: Batch, **changes: Any) -> Batch:
        row = Batch(FORMAT, batch.name, **changes)
        self._file.append(msgspec.json.encode(row), sync=True)
        self._charge_budget(batch := self._merge_row(row))
        return batch

    def save_outcomes(self, batch: Batch, outcomes: list[BatchResult]) -> None:
        """Save even those that no command has asked for yet, since the provider forgets them."""
        path = self._path_of_outcomes(batch)
        try:
            write_whole(path, (msgspec.json.encode(outcome) + b"\n" for outcome in outcomes))
            with path.open("rb") as file:
                os.fsync(file.fileno())
        except OSError as error:
            raise CannotWrite(f"cannot write {path}: {error.strerror}") from error

    def outcome(self, batch: Batch, key: str) -> BatchResult | None:
        if batch.name not in self._outcomes:
            path = self._path_of_outcomes(batch)
            try:
                outcomes = _OUTCOMES.decode_lines(path.read_bytes()) if batch.answered else []
            except (OSError, msgspec.DecodeError, UnicodeDecodeError):
                raise UsageError(
                    f"{path} is missing or damaged, and holds replies that were paid for. Restore "
                    "it from a copy, or put an empty file there to pay for them again"
                ) from None
            self._outcomes[batch.name] = {outcome.key: outcome for outcome in outcomes}
        return self._outcomes[batch.name].get(key)

    def close(self) -> None:
        self._file.close()

    def _refresh(self) -> None:
        others = (path for path in self._folder.glob("*.jsonl") if path != self._file.path)
        if (sizes := {path: path.stat().st_size for path in others}) != self._sizes:
            self._sizes = sizes
            for row, *_ in read_rows(self._folder, _ROWS, self._activity):
                self._merge_row(row)
            for batch in self.batches.values():
                self._charge_budget(batch)

    def _merge_row(self, row: Batch) -> Batch:
        changes = {field: value for field, value in asdict(row).items() if value}
        batch = self.batches[row.name] = replace(self.batches.get(row.name, row), **changes)
        for param, words in batch.rejections.items():
            rejection = "" if param == words else param, words
            self._rejections.setdefault(batch.settings, {})[rejection] = None
        for key in row.requests:
            if not (known := self.latest(key)) or known.number < batch.number:
                self._latest[key] = batch.name
        return batch

    def _charge_budget(self, batch: Batch) -> None:
        """A pending batch counts as spent in full, and what it did not cost is given back."""
        if batch.pending or batch.name in self._charged:
            dollars = batch.most_dollars if batch.pending else batch.dollars
            if self._budget:
                self._budget.spend(dollars - self._charged.get(batch.name, 0.0))
            self._charged[batch.name] = dollars

    def _path_of_outcomes(self, batch: Batch) -> Path:
        # Only the name is trusted, so a row can never point outside the folder.
        return self._folder / "outcomes" / Path(f"{batch.name}.jsonl").name
