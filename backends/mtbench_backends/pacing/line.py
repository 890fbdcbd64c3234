"""A semaphore that serves the lowest rank first, and whose size can change."""

import asyncio
import heapq
import itertools
import math

# A priority, then the order of arrival.
Rank = tuple[float, int]
FIRST: Rank = (-math.inf, 0)


class WaitingLine:
    def __init__(self, places: float) -> None:
        self.taken = 0
        self._places = places
        self._waiting: list[tuple[Rank, int, asyncio.Future[None]]] = []
        self._tiebreak = itertools.count()

    def __len__(self) -> int:
        return len(self._waiting)

    async def enter(self, rank: Rank) -> None:
        if self.taken < self._places:
            self.taken += 1
            return
        turn = asyncio.get_running_loop().create_future()
        heapq.heappush(self._waiting, (rank, next(self._tiebreak), turn))
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():  # The place came at the same moment.
                self.leave()
            raise

    def leave(self) -> None:
        self.taken -= 1
        if self._waiting:
            self.resize(self._places)

    def resize(self, places: float) -> None:
        self._places = places
        while self._waiting and self.taken < places:
            turn = heapq.heappop(self._waiting)[-1]
            if not turn.done():
                self.taken += 1
                turn.set_result(None)
