"""The errors for the faults that no task should be asked to repeat."""

from ppl.compiler import _arena as arena
from ppl.compiler._heap.serving import MOST_CELLS
from ppl.compiler._ir.recursions import deepest_recursion
from ppl.compiler._refusals import Location, describe
from ppl.compiler._staging.stage import HEAP_IS_FULL, HEAPS_ARE_FULL, TOO_DEEP
from ppl.errors import CompileError, ModelError

# Of one particle. Each takes 2 kB of working memory in each thread.
MOST_ELEMENTS = 100_000
# Of the table of finite draws that are integrated out.
MOST_ROWS = 4096
# The faults of a program that integrates draws out.
NO_VARIANCE = (
    "an observation has no noise, and the earlier ones leave no doubt of it, so it has no density"
)
LOST_DIGITS = (
    "an observation is over a million times as precise as the prior of the draws that are "
    "integrated out, so their variance is lost to rounding. Make that prior narrower"
)
TABLE_IS_FULL = (
    "the draws that are integrated out leave more combinations of values than their table holds, "
    f"which is {MOST_ROWS:,} at most. Keep fewer values from one draw to the next"
)
NOT_GIVEN = (
    "a draw depends on those that are integrated out, and `condition` gives it no value here. Give "
    "it one, or integrate it out too"
)
WATCHED_TWICE = (
    "`watch` can follow what is integrated out only if it comes once in a step. Where the data are "
    "missing, `observe` NaN, in place of skipping the observation"
)
SOME_NANS = "an observed value is NaN for only some values of the draws that are integrated out"


def error_for(problem: str, location: Location | None) -> Exception | None:
    """A `ModelError` only rules a far-fetched proposal out, as the model's own would."""
    if problem == TOO_DEEP:
        reason = (
            f"a particle's calls are nested over {deepest_recursion():,} deep; give the recursion "
            "a way to end, or raise `sys.setrecursionlimit`"
        )
        return RecursionError(describe(reason, location))
    if problem == HEAP_IS_FULL:
        reason = (
            f"a particle's lists, arrays and objects take over {arena.LIMIT * 8 >> 20} MB; bound "
            'what grows, or pass engine="tasks"'
        )
        return MemoryError(describe(reason, location))
    if problem == HEAPS_ARE_FULL:
        return MemoryError(
            f"the lists, arrays and objects of all particles take over {MOST_CELLS * 8 >> 30} GB; "
            "use fewer particles, or keep less"
        )
    if problem in (TABLE_IS_FULL, NOT_GIVEN, WATCHED_TWICE):
        return CompileError(describe(problem, location))
    if problem in (NO_VARIANCE, LOST_DIGITS, SOME_NANS):
        return ModelError(describe(problem, location))
    return None
