"""The errors for the faults that no task should be asked to repeat."""

from ppl.compiler import _arena as arena
from ppl.compiler._heap.serving import MOST_CELLS
from ppl.compiler._ir.recursions import deepest_recursion
from ppl.compiler._refusals import Location, describe
from ppl.compiler._staging.stage import HEAP_IS_FULL, HEAPS_ARE_FULL, TOO_DEEP


def error_for(problem: str, location: Location | None) -> Exception | None:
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
    return None
