"""An arena as Python holds it: the memory, the pools of segments, and the kernel's callback."""

import collections
import threading
import weakref

import numpy as np
from numpy.typing import NDArray

from ppl.compiler import _arena as arena
from ppl.compiler._callbacks import Callback
from ppl.compiler._heap.host import Answers, Host
from ppl.compiler._heap.objects import Beyond
from ppl.compiler._heap.reading import Memory
from ppl.compiler._refusals import Refusal
from ppl.numerics import address_of, usable_cores

# The cells of all particles' heaps together, for each thread.
MOST_CELLS = 2**29
Chunks = tuple[NDArray[np.int64], ...]
_spare: "collections.deque[Arena]" = collections.deque(maxlen=usable_cores() + 2)
_lock = threading.Lock()


class Arena:
    """It serves one thread at a time. Take one with `borrow`."""

    def __init__(self, host: Host) -> None:
        self._host, self._memory = weakref.ref(host), Memory(arena.LIMIT + host.plan.stack_cells)
        self._memo = np.zeros(2 * arena.MEMO_SLOTS + arena.MEMO_ROOM, int)
        self._answers: Answers | None = None
        self._chunks: list[list[NDArray[np.int64]]] = [[] for _ in range(arena.SIDES)]
        # About how many cells the segments of a step take.
        self._expected = 0
        self._callback = Callback(self._serve)
        self._cells = cells = self._memory.ints
        cells[arena.CALLBACK] = self._callback.address
        cells[arena.MEMO], self.address = address_of(self._memo), address_of(self._memory.array)

    @classmethod
    def borrow(cls, host: Host) -> "Arena":
        """Models share a few, since each reserves over 128 MB. A host's last has its memo."""
        with _lock:
            fitting = [
                a for a in _spare if len(a._memory.array) >= arena.LIMIT + host.plan.stack_cells
            ]
            idle = [own for own in fitting if own._host() is None or len(_spare) == _spare.maxlen]
            if (
                own := next((a for a in fitting if a._host() is host), idle[0] if idle else None)
            ) is None:
                return cls(host)
            _spare.remove(own)
        if own._host() is not host:
            own._host, own._answers, own._expected = weakref.ref(host), None, 0
        return own

    def give_back(self) -> None:
        with _lock:
            _spare.append(self)

    def begin(self, answers: Answers) -> int:
        """Gives its address. The memo goes with the `answers`, whose addresses it has."""
        if answers is not self._answers and self._cells[arena.MEMO_ENTRIES]:
            arena.forget_calls(self.address)
        self._answers = answers
        self._callback.take_error()
        return self.address

    def end(self, side: int) -> Chunks:
        """The memory of the segments that were written to this side. It gives up all its pools.

        It raises what could not pass through the kernel: `Unforeseen`, a `Refusal`, or a Ctrl-C.
        """
        chunks, pool = tuple(self._chunks[side]), arena.POOLS + arena.POOL_CELLS * side
        if len(chunks) == 1:
            self._expected = (self._cells[pool + arena.CURSOR] - self._cells[pool]) // 8
        if any(self._chunks):
            self._chunks = [[] for _ in self._chunks]
            self._memory.array[arena.POOLS : arena.FIRST] = 0
        if (error := self._callback.take_error()) is not None:
            raise error
        return chunks

    def _serve(self, request: int, argument: int) -> int:
        if self._answers is None or (host := self._host()) is None:
            return 0
        if request == arena.MORE_ROOM:
            return self._add_chunk(argument % arena.SIDES, argument // arena.SIDES)
        call = host.plan.calls[request]
        try:
            return host.answer(self._memory, call, argument, self._answers)
        except (Beyond, RecursionError) as beyond:
            problem = beyond if isinstance(beyond, Beyond) else "gives what is nested too deeply"
            raise Refusal(f"{call.description or 'a call'} {problem}", call.location) from None

    def _add_chunk(self, side: int, least: int) -> bool:
        """The earlier ones are kept, since particles may be in them."""
        held, is_lasting = sum(map(len, self._chunks[side])), side != arena.WITHIN_STEP
        wanted = max(held, is_lasting * self._expected * 3 // 2, 2 * least, 2**12)
        if (size := min(wanted, MOST_CELLS - held)) < least:
            return False
        self._chunks[side].append(chunk := np.empty(size, np.int64))
        pool, start = arena.POOLS + arena.POOL_CELLS * side, address_of(chunk)
        self._memory.array[pool : pool + arena.POOL_CELLS] = start, start, start + 8 * size
        self._expected = max(self._expected, is_lasting * held)
        return True
