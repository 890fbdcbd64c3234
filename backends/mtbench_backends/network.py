"""Makes remote models, and owns what they share: connections, endpoints and the budget."""

import asyncio
import os
import time
from collections.abc import Callable, Hashable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self
from urllib.parse import quote, unquote

from mtbench_backends.activity import Activity
from mtbench_backends.batching.ledger import Batch, Candidates, Ledger
from mtbench_backends.errors import UsageError
from mtbench_backends.pacing.budget import Account, Budget
from mtbench_backends.pacing.limits import RateLimits
from mtbench_backends.pacing.retry import EndpointHealth
from mtbench_backends.pacing.traffic import KEEP_ALIVE_FROM, Traffic, raise_socket_limit
from mtbench_backends.pacing.waiting import PrioritySemaphore
from mtbench_backends.remote import Endpoint, Remote
from mtbench_backends.settings import CostSettings, ModelSettings
from mtbench_backends.store.jsonl import reading
from mtbench_backends.wire.address import Address
from mtbench_backends.wire.exchange import FLEX_SECONDS, Exchange
from mtbench_backends.wire.failures import Response
from mtbench_backends.wire.fields import RequestWriter
from mtbench_backends.wire.prices import (
    PaymentMode,
    Prices,
    choose_payment_mode,
    takes_only_batches,
)
from mtbench_backends.wire.providers import ENGINES, PROVIDERS, SERVER, Provider
from mtbench_backends.wire.server_faults import SeedCheck
from mtbench_backends.wire.transport import Transport

if TYPE_CHECKING:
    from mtbench_backends.batching.runner import BatchRunner

# The most days that a batch may run. Azure's never expire, and the others' do after one.
_DAYS_RUNNING = {"openai": 2, "anthropic": 2, "azure": 30}


class Network:
    def __init__(
        self,
        activity: Activity,
        cost: CostSettings | None = None,
        folder: Path | None = None,
        *,
        dry_run: bool = False,
        candidates: Candidates | None = None,
    ) -> None:
        """`folder` is the run folder, where batches are recorded. A dry run leaves them alone."""
        self._cost = cost = cost or CostSettings()
        self._activity = activity
        self._budget = None if cost.max_cost is None else Budget(cost.max_cost)
        self._servers: dict[Hashable, tuple[Traffic, EndpointHealth]] = {}
        self._endpoints: dict[Hashable, Endpoint] = {}
        sockets = raise_socket_limit()
        self._sockets = PrioritySemaphore(sockets)
        self._transport = Transport(keep_alive=sockets >= KEEP_ALIVE_FROM)
        self._folder, self._dry_run, self._candidates = folder, dry_run, candidates
        self._ledgers: dict[Path, Ledger] = {}
        self._batch_runners: list[BatchRunner] = []

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, *exception: object) -> None:
        tidy = kind is None and not self._dry_run
        try:
            await asyncio.gather(*(each.close(tidy=tidy) for each in self._batch_runners))
        finally:
            for ledger in self._ledgers.values():
                ledger.close()
            await self._transport.close()

    @property
    def batches(self) -> list[Batch]:
        """Of the models that were made."""
        return [batch for ledger in self._ledgers.values() for batch in ledger.batches.values()]

    def batches_to_cancel(self) -> dict[tuple[str, str], list[Batch]]:
        """All of the run folder's that may be running, by their provider and model."""
        assert self._folder
        with reading(batches := self._folder / "batches"):
            folders = sorted(batches.iterdir()) if batches.exists() else []
        found: dict[tuple[str, str], list[Batch]] = {}
        for provider, _, name in (unquote(each.name).partition("-") for each in folders):
            preset = PROVIDERS.get(provider)
            if preset and (ledger := self._ledger(name, preset, "full price")):
                since = time.time() - _DAYS_RUNNING[preset.batches] * 86_400
                for batch in ledger.batches.values():
                    if batch.pending or (not batch.ended and batch.at > since):
                        found.setdefault((provider, name), []).append(batch)
        return found

    async def cancel_batches(
        self,
        provider: str,
        name: str,
        settings: ModelSettings,
        batches: list[Batch],
        *,
        give_up: bool,
    ) -> None:
        """For one of those models, on a network that was made with `cancel_batches`."""
        from mtbench_backends.batching.batched import Batched

        model = self.provider(provider, name, settings)
        assert isinstance(model, Batched)
        await model.cancel(batches, give_up=give_up)

    def server(
        self, name: str, url: str, settings: ModelSettings, *, judge: bool = False
    ) -> Remote:
        """A running OpenAI-compatible server."""
        if not url:
            raise UsageError(f"{name} has no address")
        address = Address(url, SERVER, settings.key_env, headers=settings.headers)
        return self._remote(name, address, SERVER, settings, judge=judge)

    def provider(
        self, provider: str | Provider, name: str, settings: ModelSettings, *, judge: bool = False
    ) -> Remote:
        """A hosted model, at one of `PROVIDERS`."""
        preset = PROVIDERS[provider] if isinstance(provider, str) else provider
        url = os.environ.get(preset.url_env, "").strip() or preset.url
        address = Address(url, preset, settings.key_env or preset.key_env, headers=settings.headers)
        official = address.host == Address(preset.url, preset, None).host
        official = official or address.host.endswith(preset.domains)
        return self._remote(name, address, preset, settings, judge=judge, official=official)

    def launched(
        self,
        name: str,
        url: str,
        settings: ModelSettings,
        *,
        socket: Path | None,
        engine: Literal["vllm", "transformers"],
        judge: bool = False,
        label: str = "",
    ) -> Remote:
        """A server that we started. When it is gone, calls fail at once so it can be restarted."""
        address = Address(url, ENGINES[engine], None, socket)
        return self._remote(
            name, address, ENGINES[engine], settings, judge=judge, launched=True, label=label
        )

    async def route(
        self, origin: str, socket: Path | None, path: str, body: bytes | None, seconds: float
    ) -> Response:
        """One of a launched server's own routes: a POST of `body`, or a GET if there is none."""
        address = Address(origin, SERVER, None, socket).on_server(path)
        method = "GET" if body is None else "POST"
        return await self._transport.send(method, address, body, seconds, 2**26)

    def _remote(
        self,
        name: str,
        address: Address,
        provider: Provider,
        settings: ModelSettings,
        *,
        judge: bool,
        official: bool = False,
        launched: bool = False,
        label: str = "",
    ) -> Remote:
        prices = Prices(name, provider.priced_as, settings)
        paid = address.has_secret or bool(settings.price)
        budget = self._budget if paid else None
        if budget and prices.rates() is None:
            raise UsageError(
                f"--max-cost needs the price of {name}, which is unknown; "
                "give it with --judge-price IN OUT, or as `price` in the config file"
            )
        payment: PaymentMode = "full price"
        if not launched:
            payment = choose_payment_mode(
                name, provider, prices, self._cost, self._activity, paid, judge
            )
        fields = RequestWriter(
            name,
            provider,
            settings,
            self._activity,
            flex=payment == "flex",
            only_batches=takes_only_batches(provider, payment),
            label=label,
        )
        wait = FLEX_SECONDS if fields.tier == "flex" else provider.wait
        exchange = Exchange(
            label or name,
            address,
            provider,
            fields,
            prices,
            settings.timeout,
            self._transport,
            self._activity,
        )
        wait = wait if settings.wait is None else settings.wait
        account = Account(budget, prices) if budget else None
        make: Callable[..., Remote] = Remote
        if ledger := self._ledger(name, provider, payment):
            from mtbench_backends.batching.batched import Batched
            from mtbench_backends.batching.runner import BatchRunner

            self._batch_runners.append(
                BatchRunner(exchange, ledger, account, self._cost, settings, wait, self._candidates)
            )
            make = partial(Batched, runner=self._batch_runners[-1])
        return make(
            exchange,
            self._endpoint(name, address, provider, settings, judge),
            account,
            wait=wait,
            payment=payment,
            judge=judge,
            thinks=settings.effort != "none" if settings.effort else None,
            official=official,
            paid=paid,
            launched=launched,
        )

    def _ledger(self, name: str, provider: Provider, payment: PaymentMode) -> Ledger | None:
        """Batches that an earlier run sent are collected, however this one pays."""
        if not (provider.batches and self._folder):
            return None
        folder = self._folder / "batches" / f"{provider.batches}-{quote(name, safe='')}"
        if folder not in self._ledgers and (payment == "batch" or folder.is_dir()):
            self._ledgers[folder] = Ledger(folder, self._budget, self._activity)
        return self._ledgers.get(folder)

    def _endpoint(
        self, name: str, address: Address, provider: Provider, settings: ModelSettings, judge: bool
    ) -> Endpoint:
        server = (address.url, address.socket, judge)
        both = [(address.url, address.socket, role) for role in (False, True)]
        for each in both:
            if each not in self._servers:
                traffic = Traffic(limits_concurrency=provider.limits_concurrency)
                self._servers[each] = traffic, EndpointHealth()
        traffic, health = self._servers[server]
        # A provider limits each model apart, and a model with limits of its own keeps them.
        hosted = bool(provider.url_env)
        concurrency = settings.concurrency or provider.concurrency
        limits = (concurrency, settings.rpm, settings.tpm, settings.output_tpm, address.key_env)
        key = (server, hosted and name, limits)
        if key not in self._endpoints:
            self._endpoints[key] = Endpoint(
                concurrency,
                asyncio.Semaphore(concurrency),
                PrioritySemaphore(concurrency),
                self._sockets,
                RateLimits(provider, settings, self._activity, hosted=hosted),
                traffic,
                [self._servers[each][0] for each in both],
                health,
                SeedCheck(address, self._transport) if provider.may_be_vllm else None,
            )
        return self._endpoints[key]
