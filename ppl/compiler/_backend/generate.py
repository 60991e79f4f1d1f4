"""The last passes, after which a kernel's every branch and access to memory is a statement."""

import functools

from ppl.compiler import _abi as abi
from ppl.compiler._backend.storage import Storage
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir import ops
from ppl.compiler._ir.liveness import read_before_written
from ppl.compiler._ir.nodes import LANE, Area
from ppl.numerics import BLOCK, PADDING

_FUEL = ir.Var(int, "fuel", control_cell=abi.FUEL)
_REFILL = ir.Var(int, "refill", control_cell=abi.REFILL)
_ROW = 8 * abi.STRIDE
_OUT = ir.Var(int, "out", control_cell=abi.WORK)


def generate(body: ir.Body, storage: Storage, health: ir.Var) -> ir.Body:
    lower_checks(body, health)
    spend_fuel(body)
    return place_in_memory(body, storage)


def lower_checks(body: ir.Body, health: ir.Var) -> None:
    """A particle goes on after a fault, as a branch would keep its loop from vectorising.

    check a                     if not(a): return 1
    for particles:      ->      for particles:
        check b                     health = select(health < 2, health | select(b, 0, 4), health)
        x = floats(p)[0]            if health < 2: x = floats(p)[0]
                                    else: x = 0.0

    Where it does not vectorise anyway, it leaves the branch or the loop that it is in.
    """
    is_sound = ops.LT(health, 2)

    def leaving(block: ir.Block, node: ir.Statement) -> ir.Body:
        if not isinstance(node, ir.Check):
            return [node]
        mark = ir.Assign(health, ops.OR(health, 2 * node.number))
        return [ir.If(ops.NOT(node.holds), [mark, ir.Jump(block)])]

    def guarded(node: ir.Statement) -> ir.Body:
        if node.BODIES:
            block = ir.Block([node])
            ir.rewrite(block.body, functools.partial(leaving, block))
            return [ir.If(is_sound, [block])]
        if not isinstance(node, ir.Load | ir.Store) and ir.cost_of(node) < ir.Cost.UNSAFE:
            return _with_checks_merged([node], health)
        zeros: ir.Body = [ops.move(var, 0) for var in ir.writes(node) if var.size is None]
        return [ir.If(is_sound, [node], zeros)]

    def of_all(node: ir.Statement) -> ir.Body:
        if isinstance(node, ir.Check):
            return [ir.If(ops.NOT(node.holds), [ir.Return(node.number)])]
        return [node]

    for loop in ir.find(ir.ParticleLoop, *body):
        if loop.vectorises:
            loop.body = _with_checks_merged(loop.body, health)
        else:
            loop.body = [new for node in loop.body for new in guarded(node)]
    ir.rewrite(body, of_all)


def _with_checks_merged(body: ir.Body, health: ir.Var) -> ir.Body:
    """Checks in a row mark the health once, since each mark must wait for the last."""
    merged, waiting = ir.Body(), list[tuple[ir.Var, int]]()

    def mark() -> None:
        first: ir.Expr = 0
        while waiting:
            holds, number = waiting.pop()
            first = ops.SELECT(holds, first, 2 * number)
        if isinstance(first, ir.Apply):
            merged.append(
                ir.Assign(health, ops.SELECT(ops.LT(health, 2), ops.OR(health, first), health))
            )

    for node in body:
        has_checks = node.BODIES and ir.find(ir.Check, node)
        if has_checks or health in ir.variables(node) or ir.escaping_jumps(node):
            mark()
        if isinstance(node, ir.Check):
            merged.append(ir.Assign(holds := ir.Var(bool), node.holds))
            waiting.append((holds, node.number))
        else:
            for inner in ir.bodies(node):
                inner[:] = _with_checks_merged(inner, health)
            merged.append(node)
    mark()
    return merged


def spend_fuel(body: ir.Body) -> None:
    """A loop gives up when its fuel runs out, so that Python can see a Ctrl-C.

    loop:               loop:
        a = f()   ->        fuel = spend(fuel, 1, refill)
                            if fuel < 0: return -2
                            a = f()
    """
    for loop in ir.find(ir.Loop, *body):
        loop.body[:0] = _spending(ir.COUNT if ir.find(ir.ParticleLoop, loop) else 1)

    def paid_for(node: ir.Statement) -> ir.Body:
        if not isinstance(node, ir.Product):
            return [node]
        terms = ops.MUL(ops.MUL(node.rows, node.columns), ir.PADDED)
        return [*_spending(ops.SHIFT_RIGHT(terms, 5)), node]  # 32 take as long as a turn.

    ir.rewrite(body, paid_for)


def _spending(turns: ir.Expr) -> ir.Body:
    out_of_fuel = ir.If(ops.LT(_FUEL, 0), [ir.Return(abi.OUT_OF_FUEL)])
    return [ir.Assign(_FUEL, ops.SPEND(_FUEL, turns, _REFILL)), out_of_fuel]


def place_in_memory(body: ir.Body, storage: Storage) -> ir.Body:
    """Read and write each variable where `storage` has put it.

                                t = ints(shared)[0]
    t = t + 1                   t = t + 1
    for particles:      ->      for i in range(count):
        x = x * t                   x = floats(work)[1056 + i]
                                    x = x * t
                                    floats(out)[1056 + i] = x
                                ints(shared)[0] = t
    """
    starts = {array: ir.Var(int, array.name) for array in storage.arrays}

    def element(array: ir.Var, index: ir.Expr) -> tuple[Area, ir.Expr]:
        at = ops.ADD(starts[array], index)
        if array in storage.varying:
            return Area.work, ops.ADD(ops.MUL(at, abi.STRIDE), ir.COLUMN)
        return Area.shared, at

    def row_at(row: ir.Expr) -> ir.Expr:
        return ops.ADD(_OUT, ops.MUL(row, _ROW))

    def placed(node: ir.Statement) -> ir.Body:
        if isinstance(node, ir.Load):
            return [ir.Read(node.target, *element(node.array, node.index))]
        if isinstance(node, ir.Store):
            return [ir.Write(*element(node.array, node.index), node.value)]
        if isinstance(node, ir.BlockCall):
            node.rows = tuple(storage.rows[var] for var in ir.writes(node) + ir.reads(node))
        if isinstance(node, ir.Product):
            target = row_at(starts[node.target]), _ROW
            source = row_at(ops.ADD(starts[node.source], node.start)), ops.MUL(node.stride, _ROW)
            matrix = node.matrix, node.rows, node.columns, node.down, node.across
            return [ir.Assign(ir.Var(int), ops.PRODUCT(ir.PADDED, *target, *source, *matrix))]
        if isinstance(node, ir.Together):
            return node.body
        is_empty = isinstance(node, ir.ParticleLoop) and not node.body
        return [] if is_empty or isinstance(node, ir.Fresh) else [node]

    controls = dict.fromkeys([_OUT, ir.COUNT, _FUEL, *ir.variables(*body)])
    for loop in ir.find(ir.ParticleLoop, *body):
        _add_rows(loop, storage)
    ir.rewrite(body, placed)
    inputs = [*storage.inputs, *starts.values()]
    return [
        *(
            ir.Read(var, Area.control, var.control_cell)
            for var in controls
            if var.control_cell is not None and var is not LANE
        ),
        # In this form LLVM sees that it is whole vectors and not 0, and writes no loop for a rest.
        ir.Assign(ir.PADDED, ops.ADD(ops.AND(ops.SUB(ir.COUNT, 1), BLOCK - PADDING), PADDING)),
        *(ir.Read(var, Area.inputs, cell) for cell, var in enumerate(inputs)),
        *(ir.Read(var, Area.shared, cell) for var, cell in storage.cells.items()),
        *body,
        *(ir.Write(Area.shared, cell, var) for var, cell in storage.cells.items()),
        ir.Write(Area.control, abi.FUEL, _FUEL),
        ir.Return(abi.DONE),
    ]


def _add_rows(loop: ir.ParticleLoop, storage: Storage) -> None:
    def cell(var: ir.Var) -> ir.Expr:
        return ops.ADD(storage.rows[var] * abi.STRIDE, ir.COLUMN)

    written = {var for node in ir.walk(loop) for var in ir.writes(node) if var in storage.rows}
    needed = read_before_written(loop.body, written) & storage.varying
    first, last = ir.Body(), ir.Body()
    for var in ir.variables(loop):
        if var is LANE:
            first += [
                ir.Read(var, Area.control, abi.FIRST),
                ir.Assign(var, ops.ADD(var, ir.COLUMN)),
            ]
        elif var in needed and var in storage.rows:
            first.append(ir.Read(var, Area.work, cell(var)))
        elif var in needed and var.size is None:  # Or each turn would seem to depend on the last.
            first.append(ops.move(var, 0))
        if var in written:
            last.append(ir.Write(_OUT, cell(var), var))
    loop.body, loop.count = first + loop.body + last, ir.PADDED if loop.vectorises else ir.COUNT
