"""A team of threads that shares out the work of a kernel, with no return to Python.

The leader runs the kernel, and posts each piece of parallel work as a *job* of so many chunks. A
member takes those of its own share, which it may have in its cache, and then any that are left. So
one that is late, or that has no core, holds up only the chunk that it has begun.
"""

import contextlib
import ctypes
import functools
import os
from collections.abc import Iterator

import numpy as np

from ppl.native import Ints, intrinsics, kernel
from ppl.numerics._threads import pool
from ppl.numerics._types import aligned_zeros

# The cells of a team. What threads write at once is two cache lines apart.
_SIZE, _SLEEP, _LOCK, _POSTED, _FUNCTION, _JOB, _STATUS = range(7)
_APART = 16
# The chunks that are done. Then each member's share: its end, times 2**32, plus its next chunk.
_DONE, _SHARES = _APART, 2 * _APART
_DISBANDED = -1
# A thread that waits spins for about as long as a sleep takes, and then sleeps: cores are shared.
_SPINS, _MICROSECONDS = 2000, 50
_ALONE = np.ones(1, np.int64)


@contextlib.contextmanager
def team_of(size: int) -> Iterator[Ints]:
    """The caller is the leader. The others touch nothing but these cells once it has left."""
    if size == 1:
        yield _ALONE
        return
    team = aligned_zeros(_SHARES + _APART * size).view(np.int64)
    team[: _LOCK + 1] = size, *_sleep_of(os.getpid())
    try:
        serve = _serve.builtin  # type: ignore[attr-defined]
        with contextlib.suppress(RuntimeError):  # With no more threads, it does without.
            for member in range(1, size):
                pool().submit(serve, team, member)
        yield team
    finally:
        team[_POSTED] = _DISBANDED


@kernel(is_linked=True)
def share_out(team: Ints, function: int, job: int, chunks: int) -> int:
    """`function(job, member, chunk)` for each chunk, until one gives a status other than 0.

    Gives that status. Of several, a team of one gives the first, and a larger one any.
    """
    size, at = team[_SIZE], intrinsics.address_of(team)
    if size == 1:
        for chunk in range(chunks):
            status = intrinsics.call_for_int(function, (job, 0, chunk))
            if status:
                return status
        return 0
    team[_FUNCTION], team[_JOB], team[_STATUS], team[_DONE] = function, job, 0, 0
    for member in range(size):
        first, end = chunks * member // size, chunks * (member + 1) // size
        intrinsics.write_shared(at + 8 * (_SHARES + _APART * member), end << 32 | first)
    intrinsics.add_shared(at + 8 * _POSTED, 1)
    _work(team, 0)
    waited = 0
    while intrinsics.read_shared(at + 8 * _DONE) < chunks:
        waited = _wait(team, waited)
    return int(team[_STATUS])


@kernel(releases_gil=True)
def _serve(team: Ints, member: int) -> None:
    seen = waited = 0
    while seen != _DISBANDED:
        posted = intrinsics.read_shared(intrinsics.address_of(team) + 8 * _POSTED)
        if posted == seen:
            waited = _wait(team, waited)
        else:
            _work(team, member)
            seen, waited = posted, 0


def _work(team: Ints, member: int) -> None:
    """The job is read after each claim, since only an unfinished chunk keeps it from changing."""
    at, done = intrinsics.address_of(team), 0
    for other in range(member, member + team[_SIZE]):
        while True:
            share = intrinsics.add_shared(at + 8 * (_SHARES + _APART * (other % team[_SIZE])), 1)
            chunk = share & 0xFFFFFFFF
            if chunk >= share >> 32:
                break
            done += 1
            if not intrinsics.read_shared(at + 8 * _STATUS):
                status = intrinsics.call_for_int(team[_FUNCTION], (team[_JOB], member, chunk))
                if status:
                    intrinsics.write_shared(at + 8 * _STATUS, status)
    if done:
        intrinsics.add_shared(at + 8 * _DONE, done)


def _wait(team: Ints, waited: int) -> int:
    if waited < _SPINS:
        intrinsics.pause()
    else:
        intrinsics.call_for_int(team[_SLEEP], (team[_LOCK], _MICROSECONDS, 0))
    return waited + 1


@functools.cache
def _sleep_of(process: int) -> tuple[int, int]:
    """A function and a lock. To wait for one that is never free is a sleep on any system."""
    api = ctypes.pythonapi
    lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", api))()
    ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(("PyThread_acquire_lock", api))(
        lock, 1
    )
    return int(ctypes.cast(api.PyThread_acquire_lock_timed, ctypes.c_void_p).value or 0), lock
