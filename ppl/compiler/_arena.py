"""The memory in which one thread keeps the heap of the particle that it is running.

A *handle* is the number of the cell at which an object starts, or 0. An object is a tag, its size
in cells, and then either raw numbers or *slots*. A slot is two cells: a tag, and a value that is a
handle if the tag is odd. So the collector needs to know nothing of a program.

Between steps a heap lies in a *segment*, which never changes: copies of a particle share it.
"""

from ppl.compiler._callbacks import REQUESTS
from ppl.numerics import bits, clear_cells, copy_cells, intrinsics, kernel

(
    # The first free cell, and what that was after the last collection.
    TOP,
    KEPT,
    # While a segment is written: the address of its cell 0, and its `TOP` if it is a collection.
    TARGET,
    COPIED,
    # The addresses of Python's callback and of the memo, and the memo's entries and cells in use.
    CALLBACK,
    MEMO,
    MEMO_ENTRIES,
    MEMO_CELLS,
    # Of a call into Python: the hash of its arguments, and the value of its result.
    KEY,
    RESULT,
    # The pool that this step writes its segments to, and then the cells of each pool.
    SIDE,
    POOLS,
) = range(12)
START, CURSOR, END, POOL_CELLS = range(4)
# Steps write to the pools 0 and 1 in turn, and those that only look ahead to 2 and 3.
LOOKING_AHEAD, WITHIN_STEP, SIDES = 2, 4, 5
FIRST, LIMIT = 32, 2**24
HEADER = 2

# The tags that every program has: of a slot with no value, with an integer, or with a handle; and
# of raw numbers. Those of `Tags` follow.
UNSET, INTEGER, POINTER, RAW, READ_ONLY = 0, 4, 5, 2, 6
# The values of a container's slots: the number of its rows, the object that holds them, its hash
# table or else a count of searches without one, and its `maxlen` or `default_factory`.
LENGTH, ROWS, INDEX, SETTING = 3, 5, 7, 9
CONTAINER = 10
# In place of the number of a call, it asks Python for a larger pool.
MORE_ROOM = REQUESTS - 1
MEMO_SLOTS, MEMO_ROOM = 2**17, 2**21
_LEAST_GARBAGE = 2**14
# A hash table pays for more rows than this, once they have been searched so often.
_FEW_ROWS, _FEW_SEARCHES = 16, 8


@kernel(inline=True)
def allocate(arena: int, tag: int, size: int) -> int:
    """An object of zeros; 0 if there is no room."""
    cells = intrinsics.ints_at(arena)
    handle: int = cells[TOP]
    if not HEADER <= size <= LIMIT - handle:
        return 0
    cells[TOP], cells[handle], cells[handle + 1] = handle + size, tag, size
    clear_cells(arena + 8 * (handle + HEADER), size - HEADER)
    return handle


@kernel(is_linked=True)
def insert_row(arena: int, container: int, row: int, width: int) -> int:
    """An empty one of `width` cells; 0 if there is no room."""
    cells = intrinsics.ints_at(arena)
    rows, used = cells[container + ROWS], cells[container + LENGTH] * width
    if rows == 0 or HEADER + used + width > cells[rows + 1]:
        larger = allocate(arena, POINTER, HEADER + used + used // 4 * 2 + 2 * width)
        if larger == 0:
            return 0
        copy_cells(arena + 8 * (larger + HEADER), arena + 8 * (rows + HEADER), used)
        cells[container + ROWS - 1], cells[container + ROWS], rows = POINTER, larger, larger
    at = rows + HEADER + row * width
    for cell in range(rows + HEADER + used - 1, at - 1, -1):
        cells[cell + width] = cells[cell]
    for cell in range(at, at + width):
        cells[cell] = 0
    cells[container + LENGTH] += 1
    return 1


@kernel(is_linked=True)
def remove_row(arena: int, container: int, row: int, width: int) -> int:
    """The shorter side moves, so both ends are cheap."""
    cells = intrinsics.ints_at(arena)
    rows, length = cells[container + ROWS], cells[container + LENGTH] - 1
    at, end = rows + HEADER + row * width, rows + HEADER + length * width
    if 2 * row < length:
        for cell in range(at - 1, rows - 1, -1):
            cells[cell + width] = cells[cell]
        cells[container + ROWS] = rows = rows + width
        cells[rows + 1] -= width
    else:
        for cell in range(at, end):
            cells[cell] = cells[cell + width]
        for cell in range(end, end + width):
            cells[cell] = 0
    cells[rows + 1] = min(cells[rows + 1], HEADER + 2 * (length + 2) * width)
    cells[container + LENGTH], cells[container + INDEX - 1], cells[container + INDEX] = length, 0, 0
    return 0


@kernel(is_linked=True)
def find_row(arena: int, container: int, width: int, code: int) -> int:
    """The row whose first slot holds `code`, or -1.

    A hash table is the number of rows that it covers, and then those, each plus 1.
    """
    cells = intrinsics.ints_at(arena)
    first, length = cells[container + ROWS] + HEADER + 1, cells[container + LENGTH]
    has_table, table = cells[container + INDEX - 1] == POINTER, cells[container + INDEX]
    if length > _FEW_ROWS and not has_table and table < _FEW_SEARCHES:
        cells[container + INDEX] += 1
    elif length > _FEW_ROWS and (not has_table or 2 * length > cells[table + 1]):
        capacity = 4 * _FEW_ROWS
        while capacity < 3 * length:
            capacity *= 2
        table = allocate(arena, RAW, HEADER + 1 + capacity)
        has_table = table != 0
        cells[container + INDEX - 1], cells[container + INDEX] = POINTER * has_table, table
    if not has_table:
        for row in range(length):
            if cells[first + row * width] == code:
                return row
        return -1
    entries, mask = table + HEADER + 1, cells[table + 1] - HEADER - 2
    for row in range(cells[table + HEADER], length):
        at = cells[first + row * width] & mask
        while cells[entries + at]:
            at = (at + 1) & mask
        cells[entries + at] = row + 1
    cells[table + HEADER], at = length, code & mask
    while cells[entries + at] and cells[first + (cells[entries + at] - 1) * width] != code:
        at = (at + 1) & mask
    found: int = cells[entries + at] - 1
    return found


@kernel()
def unpack_segment(arena: int, segment: int) -> int:
    cells, stored = intrinsics.ints_at(arena), intrinsics.ints_at(segment)
    cells[TOP] = cells[KEPT] = FIRST
    if segment:
        cells[TOP], cells[KEPT] = stored[0], stored[1]
        copy_cells(arena + 8 * FIRST, segment + 16, stored[0] - FIRST)
    return 0


@kernel(inline=True)
def has_much_garbage(arena: int) -> bool:
    cells = intrinsics.ints_at(arena)
    return bool(cells[TOP] > cells[KEPT] + min(cells[KEPT] + _LEAST_GARBAGE, LIMIT // 4))


@kernel()
def begin_segment(arena: int, ends_step: int, always_collects: int) -> bool:
    """Then each live handle goes through `keep`, and `end_segment` follows. False if no room."""
    cells = intrinsics.ints_at(arena)
    side, size = cells[SIDE] if ends_step else WITHIN_STEP, cells[TOP] - FIRST + 2
    pool = POOLS + POOL_CELLS * side
    if not ends_step:
        cells[pool + CURSOR] = cells[pool + START]
    is_full = cells[pool + CURSOR] + 8 * size > cells[pool + END]
    request = MORE_ROOM + REQUESTS * (side + SIDES * size)
    if is_full and not intrinsics.call_for_int(cells[CALLBACK], (request,)):
        return False
    cells[TARGET] = cells[pool + CURSOR] + 16 - 8 * FIRST
    # A plain copy is several times as quick, so some garbage is let through.
    collects = always_collects != 0 or 2 * (cells[TOP] - FIRST) > 3 * (cells[KEPT] - FIRST)
    cells[COPIED] = FIRST if collects else 0
    return True


@kernel()
def keep(arena: int, handle: int) -> int:
    """The handle that the object has in the segment."""
    cells = intrinsics.ints_at(arena)
    if cells[COPIED] == 0 or handle == 0:
        return handle
    if cells[handle] > 0:
        new, size = cells[COPIED], cells[handle + 1]
        copy_cells(cells[TARGET] + 8 * new, arena + 8 * handle, size)
        cells[handle], cells[COPIED] = -new, new + size
    moved: int = -cells[handle]
    return moved


@kernel(is_linked=True)
def end_segment(arena: int, ends_step: int) -> int:
    """Its address. This is Cheney's collector: what has been copied is the list of work to do."""
    cells = intrinsics.ints_at(arena)
    to, at = intrinsics.ints_at(cells[TARGET]), FIRST
    while at < cells[COPIED]:
        end = at + to[at + 1]
        for slot in range(at + HEADER, at if to[at] & RAW else end, 2):
            if to[slot] & 1:
                to[slot + 1] = keep(arena, to[slot + 1])
        at = end
    if cells[COPIED]:
        to[FIRST - 2] = to[FIRST - 1] = at
    else:  # What was kept counts for less with time, so a heap that has shrunk is collected too.
        to[FIRST - 2], to[FIRST - 1] = cells[TOP], cells[KEPT] - (cells[KEPT] - FIRST + 31) // 32
        copy_cells(cells[TARGET] + 8 * FIRST, arena + 8 * FIRST, cells[TOP] - FIRST)
    if ends_step:
        cells[POOLS + POOL_CELLS * cells[SIDE] + CURSOR] = cells[TARGET] + 8 * to[FIRST - 2]
    segment: int = cells[TARGET] + 8 * (FIRST - 2)
    return segment


@kernel(is_linked=True)
def segment_digest(segment: int) -> int:
    cells, digest = intrinsics.ints_at(segment), 1
    for cell in range(2, cells[0] - FIRST + 2):
        digest += bits.branch(bits.branch(1, cell), cells[cell])
    return digest


@kernel(inline=True)
def begin_step(arena: int, side: int) -> None:
    """For all particles. The segments that were last written to this side are given up."""
    if arena:
        cells, pool = intrinsics.ints_at(arena), POOLS + POOL_CELLS * side
        cells[SIDE], cells[pool + CURSOR] = side, cells[pool + START]


@kernel(is_linked=True)
def call_python(arena: int, number: int, message: int, is_remembered: int) -> int:
    """The tag of the result, or `UNSET`. The arguments are the objects from `message` on.

    One that `is_remembered` is made once for each distinct message, while the memo has room.
    Python may keep a call out of the memo, by clearing its `KEY`.
    """
    cells = intrinsics.ints_at(arena)
    memo, start = intrinsics.ints_at(cells[MEMO]), cells[TOP]
    cells[KEY] = key = _message_digest(arena, number, message) if is_remembered else 0
    at = key & (MEMO_SLOTS - 1)
    while key != 0 and memo[2 * at] != 0 and memo[2 * at] != key:
        at = (at + 1) & (MEMO_SLOTS - 1)
    if key != 0 and memo[2 * at] == key:
        # An entry is the result's tag and value, and the first cell and the size of its objects.
        entry = intrinsics.ints_at(cells[MEMO] + 8 * memo[2 * at + 1])
        tag: int = entry[0]
        if message + entry[3] > LIMIT:
            return UNSET
        copy_cells(arena + 8 * message, cells[MEMO] + 8 * (memo[2 * at + 1] + 4), entry[3])
        cells[TOP], cells[RESULT] = message + entry[3], entry[1] + (tag & 1) * (message - entry[2])
        _shift_handles(arena, message, entry[2], message - entry[2])
        return tag
    tag = intrinsics.call_for_int(cells[CALLBACK], (number + REQUESTS * message,))
    size, first = cells[TOP] - start, 2 * MEMO_SLOTS + cells[MEMO_CELLS]
    is_whole = (tag & 1 == 0 or cells[RESULT] >= start) and _shift_handles(arena, start, start, 0)
    if 2 * cells[MEMO_ENTRIES] > MEMO_SLOTS or 2 * cells[MEMO_CELLS] > MEMO_ROOM:
        forget_calls(arena)
    elif cells[KEY] != 0 and tag != UNSET and is_whole and 4 * size < MEMO_ROOM:
        memo[2 * at], memo[2 * at + 1] = key, first
        memo[first], memo[first + 1], memo[first + 2] = tag, cells[RESULT], start
        memo[first + 3] = size
        copy_cells(cells[MEMO] + 8 * (first + 4), arena + 8 * start, size)
        cells[MEMO_ENTRIES] += 1
        cells[MEMO_CELLS] += 4 + size
    if tag & 1 == 0:
        cells[TOP] = message
    return tag


@kernel()
def forget_calls(arena: int) -> None:
    cells = intrinsics.ints_at(arena)
    clear_cells(cells[MEMO], 2 * MEMO_SLOTS)
    cells[MEMO_ENTRIES] = cells[MEMO_CELLS] = 0


@kernel()
def _message_digest(arena: int, number: int, message: int) -> int:
    """0 if it refers to an older object, which may have changed."""
    cells, digest, at = intrinsics.ints_at(arena), bits.branch(1, number), message
    while at < cells[TOP]:
        has_slots = cells[at] & RAW == 0
        for cell in range(at, at + cells[at + 1]):
            value = cells[cell]
            if has_slots and cell > at + HEADER and (cell - at) & cells[cell - 1] & 1:
                if value < message:
                    return 0
                value -= message
            digest = bits.branch(digest, value)
        at += cells[at + 1]
    return digest


@kernel()
def _shift_handles(arena: int, at: int, least: int, shift: int) -> bool:
    """In the objects from `at` on. Gives whether none was below `least`."""
    cells, is_whole = intrinsics.ints_at(arena), True
    while at < cells[TOP]:
        end = at + cells[at + 1]
        for slot in range(at + HEADER, at if cells[at] & RAW else end, 2):
            if cells[slot] & 1:
                is_whole &= cells[slot + 1] >= least
                cells[slot + 1] += shift
        at = end
    return is_whole
