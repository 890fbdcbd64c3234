"""Limits on requests and tokens: each attempt waits its turn, and each reply teaches us more."""

import math
import time
from collections.abc import Mapping

from msgspec import Struct

from mtbench_backends.activity import Activity
from mtbench_backends.calls import Request, Usage
from mtbench_backends.pacing.allowances import Guessed, Pace, Reported
from mtbench_backends.pacing.line import WaitingLine
from mtbench_backends.pacing.stop import Stop
from mtbench_backends.pacing.strays import Strays
from mtbench_backends.settings import ModelSettings
from mtbench_backends.wire import headers
from mtbench_backends.wire.failures import NoCapacity, RateLimited
from mtbench_backends.wire.fields import characters
from mtbench_backends.wire.providers import Provider

_DEFAULT_PAUSE = 1.0
# Requests can be counted by the second, so leave room for uneven delays on the way.
_REQUEST_SHARE = 0.98
_BURST_PER_SECOND = 100


class Permit(Struct, frozen=True):
    """What an attempt was charged, and the running totals when it left."""

    time: float
    tokens: float = 0.0
    output: float = 0.0
    all_requests: int = 0
    all_tokens: float = 0.0
    all_output: float = 0.0


class Limits:
    def __init__(
        self, provider: Provider, settings: ModelSettings, activity: Activity, *, hosted: bool
    ) -> None:
        self.charges_cap = provider.charge != "prompt"
        self._rule = provider.charge
        self._activity = activity
        self._hosted = hosted
        self._limits_concurrency = provider.limits_concurrency
        # aiolimiter alone would serve the smallest first, and starve long prompts.
        self.line = WaitingLine(1)
        self._paused_until = self._refused_at = -math.inf
        self._sent_when_refused = -math.inf

        # The user's limits.
        self._rpm = settings.rpm or math.inf
        self._tpm = Pace(settings.tpm or math.inf)
        self._output_tpm = Pace(settings.output_tpm or math.inf)
        # The provider's.
        self._requests = Reported(resets_each_minute=False)
        self._tokens = Reported(provider.resets_each_minute)
        self._output = Reported(resets_each_minute=False)
        self._guessed = Guessed()
        self._strays = Strays()
        self._pace = Pace(self._rpm)
        # Some providers count requests by the second, and show it only by refusing a burst.
        self._bursts = not provider.resets_each_minute
        # A server of the user's own has no limits until it shows one, and skips all of this.
        self.active = hosted or bool(settings.rpm or settings.tpm or settings.output_tpm)

        # Running totals, from which we tell what was charged after a request left.
        self._sent = 0
        self._charged = self._output_charged = self._output_finished = 0.0
        self._tokens_per_character = 0.25
        self._mean_output = 300.0
        self._quickest = math.inf

    @property
    def waiting(self) -> int:
        return len(self.line)

    def prompt_tokens(self, request: Request) -> int:
        rate = max(0.25, self._tokens_per_character)
        return math.ceil(characters(request) * rate) + 4 * len(request.messages)

    def charge(self, prompt: float, cap: float) -> float:
        if self._rule == "larger of prompt and cap":
            return max(prompt, cap)
        return prompt + cap if self._rule == "prompt and cap" else prompt

    def allows_at_once(self, tokens: float) -> bool:
        return (
            self._tokens.has(tokens) and not self._users_tpm_binds() and not self._guessed.suspected
        )

    def least_seconds(self, usage: Usage, cap: float) -> float:
        tokens = usage.calls * self.charge(usage.input_tokens / usage.calls, cap)
        return 60 * max(
            usage.calls / min(self._rpm, self._requests.limit or math.inf),
            tokens / min(self._tpm.per_minute, self._tokens.limit or math.inf),
            usage.output_tokens / min(self._output_tpm.per_minute, self._output.limit or math.inf),
        )

    def take_freely(self) -> Permit:
        """While it is not `active`."""
        self._sent += 1
        return Permit(time.monotonic(), all_requests=self._sent)

    async def take(self, request: Request, cap: int, stop: Stop) -> Permit:
        """For the attempt at the head of `line`: wait until it may leave."""
        stop.check()
        tokens = self.charge(self.prompt_tokens(request), cap)
        output = min(cap, self._mean_output)
        with self._activity.waiting_for("the rate limit"):
            await self._sit_out_pause(stop)
            await self._guessed.take(tokens, stop)
            await self._tokens.take(tokens, stop)
            self._charged += tokens
            await self._output.take(output, stop)
            self._output_charged += output
            if self._users_tpm_binds():
                await self._tpm.take(tokens, stop)
            await self._output_tpm.take(output, stop)
            if self._bursts:
                await self._requests.take(1, stop)
            await self._pace.take(1, stop)
            if await self._sit_out_pause(stop):
                await self._pace.take(1, stop)
        self._sent += 1
        self._guessed.count(1, tokens)
        now = time.monotonic()
        return Permit(now, tokens, output, self._sent, self._charged, self._output_finished)

    async def learn(
        self,
        turn: Permit,
        request: Request,
        said: Mapping[str, str],
        outcome: Usage | BaseException,
    ) -> None:
        """From an attempt's headers, and its bill or its failure."""
        if isinstance(outcome, RateLimited):
            if outcome.after is not None or not self._limits_concurrency:
                self._refused(turn, said, outcome)
        elif self.active and isinstance(outcome, Usage):
            self._measure(request, outcome)
        self._output_finished += turn.output
        if self.active or headers.TOKENS[0][0] in said:
            await self._read(turn, said)

    async def _sit_out_pause(self, stop: Stop) -> bool:
        paused = False
        while (left := self._paused_until - time.monotonic()) > 0:
            paused = True
            await stop.sleep(left)
        return paused

    def _users_tpm_binds(self) -> bool:
        return self._tpm.per_minute < (self._tokens.limit or math.inf)

    def _measure(self, request: Request, usage: Usage) -> None:
        self._quickest = min(self._quickest, max(usage.seconds, 1e-6))
        if usage.input_tokens and (length := characters(request)) > 200:
            density = usage.input_tokens / length
            self._tokens_per_character += (density - self._tokens_per_character) / 20
            # Slowly, as short replies come back first.
            self._mean_output += (usage.output_tokens - self._mean_output) / 100

    async def _read(self, then: Permit, said: Mapping[str, str]) -> None:
        self.active = True
        if reading := headers.reading(said, headers.REQUESTS):
            await self._requests.learn(reading, then.time, self._sent - then.all_requests)
        if reading := headers.reading(said, headers.TOKENS):
            await self._tokens.learn(reading, then.time, self._charged - then.all_tokens)
        if reading := headers.reading(said, headers.OUTPUT_TOKENS):
            # Output is counted as it is written, so calls that were under way count as later.
            await self._output.learn(reading, then.time, self._output_charged - then.all_output)
        rpm = self._requests.limit * _REQUEST_SHARE
        if self._bursts and self._hosted:
            # Only so fast that a refusal is back before many more have left.
            rpm = max(rpm, 60 * max(_BURST_PER_SECOND, 25 / self._quickest))
        self._pace.per_minute = min(self._rpm, rpm or math.inf)

    def _refused(self, turn: Permit, said: Mapping[str, str], refusal: RateLimited) -> None:
        """A limit holds every call back. A stray refusal delays only its own."""
        self.active = True
        if turn.tokens:
            self._guessed.count(-1, -turn.tokens)
        charges = (
            (self._requests, headers.REQUESTS, 1),
            (self._tokens, headers.TOKENS, turn.tokens),
            (self._output, headers.OUTPUT_TOKENS, turn.output),
        )
        used_up = [
            allowance
            for allowance, names, amount in charges
            if (reading := headers.reading(said, names)) and reading.remaining <= 2 * amount
        ]
        known = self._guessed.suspected and not isinstance(refusal, NoCapacity)
        if self._strays.explain(turn.all_requests) and not (used_up or known):
            return

        now = time.monotonic()
        pause = _DEFAULT_PAUSE if refusal.after is None else refusal.after
        if turn.time > self._refused_at:  # Those already on their way tell us nothing new.
            if pause and self._sent - self._sent_when_refused < 3:
                pause = max(pause, _DEFAULT_PAUSE)  # Let some allowance gather.
            self._refused_at, self._sent_when_refused = now, self._sent
            if used_up:
                used_up[0].keep_more_in_hand()
            else:
                self._bursts = self._bursts and not self._requests.limit
                if not (self._requests.limit and self._tokens.limit):
                    self._guessed.refused(pause)
        self._paused_until = max(self._paused_until, now + pause)
