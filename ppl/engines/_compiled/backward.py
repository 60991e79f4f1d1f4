"""Draws what was integrated out, given all else, by going back along a tape.

For normal draws it is Durbin and Koopman's simulation smoother, which inverts nothing: the filter
runs on noise that is drawn from the prior, and its transpose then corrects that noise.
"""

import math

import numpy as np

from ppl.compiler import tapes
from ppl.errors import ModelError
from ppl.numerics import Array, Ints, bits, intrinsics, kernel

_INDEX = (1 << tapes.INDEX_BITS) - 1
# Of an observation's sd under the prior, over that given the earlier ones. Rounding grows as much.
_MOST_GROWTH = 1e12


def conditional_draws(tape: Array, key: int, first: int) -> tuple[Array, Array]:
    """The noise and the choices for each row, in the order of a run. The tape is overwritten.

    The rows count from `first`, so that their draws do not depend on how they are batched.
    """
    codes, sizes = tape.view(np.int64), np.zeros(3, np.int64)
    _measure(codes, sizes)
    noise, choices = (np.zeros((len(tape), size)) for size in sizes[:2])
    if _draw_noise(codes, tape, key, first, np.empty((4, sizes[2] + 1)), noise) > _MOST_GROWTH:
        raise ModelError(
            "the draws that are integrated out cannot be given, since the model's dynamics are so "
            "unstable that a run on them would drift off by rounding. The likelihood and the "
            "other draws are exact, and `watch` gives filtering distributions"
        )
    return noise, choices[:, : _draw_choices(codes, tape, key, first, choices)]


@kernel()
def _measure(codes: Ints, sizes: Ints) -> None:
    """The most noise and the most choices in a row, and the largest index of `b`."""
    for row in range(len(codes)):
        noises, choices = 0, 0
        for at in range(1, codes[row, 0], 2):
            kind, i, k = _parts(codes[row, at])
            noises, choices = noises + i * (kind == tapes.NOISE), choices + (kind == tapes.CHOICE)
            if kind < tapes.TABLE:
                sizes[2] = max(sizes[2], max(i, k))
        sizes[0], sizes[1] = max(sizes[0], noises + 1), max(sizes[1], choices)


def _parts(code: int) -> tuple[int, int, int]:
    return code & 255, code >> (8 + tapes.INDEX_BITS), (code >> 8) & _INDEX


@kernel(releases_gil=True)
def _draw_noise(
    codes: Ints, tape: Array, key: int, first: int, vectors: Array, noise: Array
) -> float:
    """It gives the most growth, which it finds by running the same noise with no filter."""
    size, growth = vectors.shape[1], 0.0
    b, other = intrinsics.part_of(vectors, 0, size), intrinsics.part_of(vectors, size, size)
    free = intrinsics.part_of(vectors, 2 * size, size)
    next_free = intrinsics.part_of(vectors, 3 * size, size)
    for row in range(len(codes)):
        for k in range(size):
            b[k], other[k], free[k], next_free[k] = 0.0, 0.0, 0.0, 0.0
        count, residual, drift, stream = 0, 0.0, 0.0, bits.branch(key, first + row)
        for at in range(1, codes[row, 0], 2):
            (kind, i, k), x = _parts(codes[row, at]), tape[row, at + 1]
            if kind == tapes.MAP:
                other[i] += x * b[k]
                next_free[i] += x * free[k]
            elif kind == tapes.SHIFT:
                other[i] -= x
            elif kind == tapes.GAIN:
                b[k] += x * residual
            elif kind == tapes.SLOPE:
                residual, drift = residual - x * b[k], drift + x * free[k]
            elif kind == tapes.OFFSET:
                residual, drift = -x, 0.0
            elif kind == tapes.SCALE:
                residual += x * bits.normal_from(bits.branch(stream, at))
            elif kind == tapes.VARIANCE:  # The way back needs both, and the scale no longer.
                residual, growth = residual / x, max(growth, abs(drift) / math.sqrt(x))
                tape[row, at - 1] = residual
            elif kind == tapes.NOISE:
                b[k] = free[k] = noise[row, count] = bits.normal_from(bits.branch(stream, at))
                count += i
            elif kind == tapes.REBASE:
                _take_over(b, other)
                _take_over(free, next_free)
        # The noise since the last change of base is drawn already, and more accurately.
        _take_over(free, b)
        gained, residual, is_last = 0.0, 0.0, True
        for at in range(codes[row, 0] - 1, 0, -2):
            (kind, i, k), x = _parts(codes[row, at]), tape[row, at + 1]
            if kind == tapes.MAP:
                b[k] += x * other[i]
            elif kind == tapes.GAIN:
                gained += x * b[k]
            elif kind == tapes.SLOPE:
                b[k] += x * residual
            elif kind == tapes.VARIANCE:
                residual, gained = tape[row, at - 1] - gained / x, 0.0
            elif kind == tapes.NOISE:
                count -= i
                if i:
                    noise[row, count] = free[k] if is_last else noise[row, count] + b[k]
                b[k] = 0.0
            elif kind == tapes.REBASE:
                _take_over(other, b)
                is_last = False
    return growth


def _take_over(vector: Array, source: Array) -> None:
    for k in range(len(vector)):
        vector[k], source[k] = source[k], 0.0


@kernel(releases_gil=True)
def _draw_choices(codes: Ints, tape: Array, key: int, first: int, choices: Array) -> int:
    """From the end, each change of the table picks a way to the row that the next one came from."""
    longest, width = 0, choices.shape[1]
    for row in range(len(codes)):
        wanted, best, best_at, start = -1, -math.inf, 0, width
        stream = bits.branch(key, first + row)
        for at in range(codes[row, 0] - 1, 0, -2):
            kind, _, k = _parts(codes[row, at])
            if kind == tapes.WAY and (wanted < 0 or k == wanted):
                # The largest of the log weights plus Gumbel noise is a draw by the weights.
                level = bits.uniform_from(bits.branch(stream, at))
                score = tape[row, at + 1] - math.log(-math.log(level))
                if score > best:
                    best, best_at = score, at
            elif kind == tapes.TABLE and best_at:
                wanted = _parts(codes[row, best_at])[1]
                while _parts(codes[row, best_at - 2])[0] == tapes.CHOICE:
                    best_at, start = best_at - 2, start - 1
                    choices[row, start] = float(_parts(codes[row, best_at])[2])
                best, best_at = -math.inf, 0
        for k in range(width):
            choices[row, k] = choices[row, start + k] if start + k < width else 0.0
        longest = max(longest, width - start)
    return longest
