"""The spending cap. An attempt sets aside the most that it could cost before it is sent."""

import asyncio

from mtbench_backends.calls import NOTHING, Reply
from mtbench_backends.errors import Unavailable
from mtbench_backends.pacing.line import Line
from mtbench_backends.wire.call import Call, Send
from mtbench_backends.wire.failures import Down, Garbled, Lost, TimedOut
from mtbench_backends.wire.prices import Prices

# Tokens that a provider may wrap around each message.
_WRAPPING = 32


class Budget:
    def __init__(self, dollars: float) -> None:
        self._dollars = dollars
        self._spent = 0.0
        self._in_flight: list[float] = []
        self._settled = asyncio.Event()
        self._line = Line(1)

    def guarding(self, send: Send, prices: Prices) -> Send:
        async def guarded(call: Call) -> Reply:
            most = _most(call, prices)
            await self._set_aside(call, most)
            earlier, call.paid = call.paid, NOTHING
            unknown = False
            try:
                return await send(call)
            except BaseException as error:
                unknown = _may_be_billed(error)
                raise
            finally:
                billed = call.paid.dollars
                self._spent += most if billed is None or (unknown and not billed) else billed
                call.paid += earlier
                self._in_flight.remove(most)
                self._settled.set()

        return guarded

    async def _set_aside(self, call: Call, dollars: float) -> None:
        await self._line.enter(call.rank)
        try:
            while self._spent + sum(self._in_flight) + dollars > self._dollars:
                call.stop.check()
                if not self._in_flight:
                    raise Unavailable(
                        f"the next call could pass the spending cap of ${self._dollars:g} "
                        "(--max-cost); each run may spend that much again"
                    )
                self._settled.clear()
                await self._settled.wait()
            self._in_flight.append(dollars)
        finally:
            self._line.leave()


def _most(call: Call, prices: Prices) -> float:
    # No tokenizer makes more than one token of a byte.
    prompt = sum(
        len(m["content"].encode(errors="replace")) + _WRAPPING for m in call.request.messages
    )
    rates = prices.rates(prompt)
    assert rates, "a model with no price is refused when there is a cap"
    return prompt * max(rates.input, rates.cache_write) + call.cap * rates.output


def _may_be_billed(error: BaseException) -> bool:
    """The provider may have done the work, though we never saw its bill."""
    unseen = isinstance(error, Lost | TimedOut | Garbled | asyncio.CancelledError)
    return unseen and not isinstance(error, Down)
