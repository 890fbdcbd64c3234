"""Limits on requests and tokens: each attempt waits its turn, and each reply teaches us more."""

import math
import time

from mtbench_backends.activity import Activity
from mtbench_backends.calls import Reply, Usage
from mtbench_backends.model import ModelSettings
from mtbench_backends.remote import headers
from mtbench_backends.remote.allowances import Guessed, Pace, Reported
from mtbench_backends.remote.call import Call, Send
from mtbench_backends.remote.failures import RateLimited
from mtbench_backends.remote.line import Line
from mtbench_backends.remote.providers import Provider

_DEFAULT_PAUSE = 1.0
# Requests can be counted by the second, so leave room for uneven delays on the way.
_REQUEST_SHARE = 0.98


class Limits:
    def __init__(
        self, provider: Provider, settings: ModelSettings, activity: Activity, *, hosted: bool
    ) -> None:
        self.charges_cap = provider.charge != "prompt"
        self._rule = provider.charge
        self._activity = activity
        self._hosted = hosted
        self._line = Line(1)
        self._paused_until = self._refused_at = -math.inf
        self._sent_since_refusal = math.inf

        # The user's limits.
        self._rpm = settings.rpm or math.inf
        self._tpm = Pace(settings.tpm or math.inf)
        self._output_tpm = Pace(settings.output_tpm or math.inf)
        # The provider's.
        self._reported_rpm = math.inf
        self._tokens = Reported(provider.resets_each_minute)
        self._output = Reported(resets_each_minute=False)
        self._guessed = Guessed()
        self._requests = Pace(self._rpm)
        # A server of the user's own has no limits until it shows one, and skips all of this.
        self._active = hosted or bool(settings.rpm or settings.tpm or settings.output_tpm)

        # Running totals, from which we tell what was charged after a request left.
        self._charged = self._output_charged = self._output_finished = 0.0
        self._tokens_per_character = 0.25
        self._mean_output = 300.0
        self._quickest = math.inf

    @property
    def waiting(self) -> int:
        return len(self._line)

    def prompt_tokens(self, call: Call) -> int:
        rate = max(0.25, self._tokens_per_character)
        return math.ceil(call.characters * rate) + 4 * len(call.request.messages)

    def charge(self, prompt: float, cap: float) -> float:
        if self._rule == "larger of prompt and cap":
            return max(prompt, cap)
        return prompt + cap if self._rule == "prompt and cap" else prompt

    def allows_at_once(self, tokens: float) -> bool:
        return (
            self._tokens.has(tokens) and not self._users_tpm_binds() and not self._guessed.measured
        )

    def least_seconds(self, usage: Usage, cap: float) -> float:
        tokens = usage.calls * self.charge(usage.input_tokens / usage.calls, cap)
        return 60 * max(
            usage.calls / min(self._rpm, self._reported_rpm),
            tokens / min(self._tpm.per_minute, self._tokens.limit or math.inf),
            usage.output_tokens / min(self._output_tpm.per_minute, self._output.limit or math.inf),
        )

    def limiting(self, send: Send) -> Send:
        async def limited(call: Call) -> Reply:
            tokens, output = await self._wait_turn(call) if self._active else (0, 0)
            sent_at, charged, finished = time.monotonic(), self._charged, self._output_finished
            call.headers = {}
            try:
                reply = await send(call)
                if self._active:
                    self._measure(call, reply.usage)
                return reply
            except RateLimited as refusal:
                self._refused(call, refusal, sent_at, tokens, output)
                raise
            finally:
                self._output_finished += output
                if self._active or headers.TOKENS[0][0] in call.headers:
                    await self._learn(call, sent_at, charged, finished)

        return limited

    async def _wait_turn(self, call: Call) -> tuple[float, float]:
        # aiolimiter alone would serve the smallest first, and starve long prompts.
        await self._line.enter(call.rank)
        try:
            stop = call.stop
            stop.check()
            if call.fit:
                call.cap = call.fit(call)
            tokens = self.charge(self.prompt_tokens(call), call.cap)
            output = min(call.cap, self._mean_output)
            with self._activity.waiting_for("the rate limit"):
                await self._sit_out_pause(call)
                await self._tokens.take(tokens, stop)
                self._charged += tokens
                await self._output.take(output, stop)
                self._output_charged += output
                if self._users_tpm_binds():
                    await self._tpm.take(tokens, stop)
                await self._output_tpm.take(output, stop)
                await self._guessed.take(tokens, stop)
                await self._requests.take(1, stop)
                if await self._sit_out_pause(call):
                    await self._requests.take(1, stop)
            self._sent_since_refusal += 1
            return tokens, output
        finally:
            self._line.leave()

    async def _sit_out_pause(self, call: Call) -> bool:
        paused = False
        while (left := self._paused_until - time.monotonic()) > 0:
            paused = True
            await call.stop.sleep(left)
        return paused

    def _users_tpm_binds(self) -> bool:
        return self._tpm.per_minute < (self._tokens.limit or math.inf)

    def _measure(self, call: Call, usage: Usage) -> None:
        self._quickest = min(self._quickest, usage.seconds)
        if usage.input_tokens and (characters := call.characters) > 200:
            self._tokens_per_character += (
                usage.input_tokens / characters - self._tokens_per_character
            ) / 20
            self._mean_output += (usage.output_tokens - self._mean_output) / 20

    async def _learn(self, call: Call, sent_at: float, charged: float, finished: float) -> None:
        self._active = True
        if reading := headers.reading(call.headers, headers.REQUESTS):
            self._reported_rpm = reading.limit * _REQUEST_SHARE
        if reading := headers.reading(call.headers, headers.TOKENS):
            await self._tokens.learn(reading, sent_at, self._charged - charged)
        if reading := headers.reading(call.headers, headers.OUTPUT_TOKENS):
            # Output is counted as it is written, so calls that were under way count as later.
            await self._output.learn(reading, sent_at, self._output_charged - finished)
        rpm = min(self._rpm, self._reported_rpm)
        if rpm == math.inf and self._hosted and not self._tokens.limit:
            # With no limit known, send only so fast that a refusal is back before many more leave.
            rpm = 60 * max(100, 30 / self._quickest)
        self._requests.per_minute = rpm

    def _refused(
        self, call: Call, refusal: RateLimited, sent_at: float, tokens: float, output: float
    ) -> None:
        self._active = True
        now = time.monotonic()
        pause = _DEFAULT_PAUSE if refusal.after is None else refusal.after
        if tokens:
            self._guessed.not_accepted(tokens)
        if sent_at > self._refused_at:  # Those already on their way tell us nothing new.
            if pause and self._sent_since_refusal < 3:
                pause = max(pause, _DEFAULT_PAUSE)  # Let some allowance gather.
            self._refused_at, self._sent_since_refusal = now, 0
            if not (
                self._tokens.explains_refusal(headers.reading(call.headers, headers.TOKENS), tokens)
                or self._output.explains_refusal(
                    headers.reading(call.headers, headers.OUTPUT_TOKENS), output
                )
            ):
                self._guessed.refused(pause)
        self._paused_until = max(self._paused_until, now + pause)
