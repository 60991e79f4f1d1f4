"""Branches, loops and jumps in the lowered program, with the names merged where paths meet."""

import functools
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, NoReturn, TypeVar, cast

from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir import ops
from ppl.compiler._staging import exactness, strided, values
from ppl.compiler._staging.merging import AsFloat, Merge, Moves, Number, merge
from ppl.compiler._staging.stage import Stage, Unreachable
from ppl.compiler._staging.values import Known, OneOf, Scalar, Unbound, Value, View

Env = dict[Hashable, Value]
_F = TypeVar("_F", bound=Callable[..., Value])
_RESULT = object()
_MOST_PASSES = 12


class Label:
    """The end of a block. With `keeps`, only the names that it accepts are merged there."""

    def __init__(self, keeps: Callable[[Hashable], bool] | None = None) -> None:
        self.block = ir.Block()
        self.arrivals: list[tuple[ir.Body, Env]] = []
        self.keeps = keeps


def leave(stage: Stage, label: Label, result: Value = values.NONE) -> NoReturn:
    moves = ir.Block()  # Filled in once all paths to the label are known.
    stage.emit(moves, ir.Jump(label.block))
    kept = {key: value for key, value in stage.env.items() if not label.keeps or label.keeps(key)}
    label.arrivals.append((moves.body, kept | {_RESULT: result}))
    raise Unreachable


def block(stage: Stage, label: Label, body: Callable[[], Value | None]) -> Value:
    with stage.into(label.block.body):
        leave(stage, label, body() or values.NONE)
    stage.emit(label.block)
    return _meet(stage, label.arrivals)


def branch(
    stage: Stage,
    test: Value,
    then: Callable[[], Value | None],
    orelse: Callable[[], Value | None] = lambda: None,
) -> Value:
    """`test` is a bool. One that depends on the data is left to the run, to suit any data."""
    if isinstance(test, Known) and (test.entry is None or stage.plan.specialises):
        return (then if stage.rely_on(test) else orelse)() or values.NONE
    node, before = ir.If(stage.atom(test)), stage.env
    arrivals: list[tuple[ir.Body, Env]] = []
    for body, arm in ((node.then, then), (node.orelse, orelse)):
        stage.env = dict(before)
        with stage.into(body):
            result = arm() or values.NONE
            arrivals.append((body, stage.env | {_RESULT: result}))
    # `if bad: raise` becomes a check, and what follows stays outside any branch.
    for failing, other in ((node.then, node.orelse), (node.orelse, node.then)):
        last = failing[-1] if failing else None
        is_fault = isinstance(last, ir.Check) and last.holds is False
        if is_fault and not ir.suspends(*failing) and not ir.escaping_jumps(*failing):
            assert isinstance(last, ir.Check)
            holds = stage.compute(ops.NOT, test) if failing is node.then else stage.copy(test)
            stage.emit(ir.Check(holds.var, last.number), *other)
            return _meet(stage, arrivals)
    stage.emit(node)
    return _meet(stage, arrivals)


def split(stage: Stage, given: Sequence[Value], use: Callable[..., Value | None]) -> Value:
    """`use(*values)`, once for each option of those that are a `OneOf`."""
    for at, choice in enumerate(given):
        if isinstance(choice, OneOf):
            return switch(
                stage,
                choice.position,
                choice.options,
                lambda option: split(stage, [*given[:at], option, *given[at + 1 :]], use),  # noqa: B023
            )
        if values.is_a(choice, Unbound):
            stage.fault("a name with no value")
    return use(*given) or values.NONE


def per_option(function: _F) -> _F:
    """Makes a function of a stage and of values `split` those, so that it never sees a `OneOf`."""

    @functools.wraps(function)
    def for_any(stage: Stage, *values: Any, **settings: Any) -> Value:
        return split(stage, values, functools.partial(function, stage, **settings))

    return cast(_F, for_any)


def switch(
    stage: Stage,
    position: Value,
    options: Sequence[Any],
    use: Callable[[Any], Value],
    first: int = 0,
) -> Value:
    """`use(options[position])`, by halving."""
    if len(options) == 1:
        return use(options[0])
    half = len(options) // 2
    return branch(
        stage,
        stage.compute(ops.LT, position, first + half),
        lambda: switch(stage, position, options[:half], use, first),
        lambda: switch(stage, position, options[half:], use, first + half),
    )


def loop(
    stage: Stage,
    turn: Callable[[Label], object],
    changing: Collection[Hashable] = (),
    is_live: Callable[[Hashable], bool] = lambda key: True,
) -> Value:
    """Repeat `turn` until it leaves by the label. It is translated until the stand-ins settle.

    `changing` is a guess at the numbers that it assigns, which saves a pass.
    """
    before = {key: value for key, value in stage.env.items() if is_live(key)}
    seen = {key: [value] for key, value in before.items()}
    for _ in range(_MOST_PASSES):
        merges = {key: _head(stage, key, given, changing) for key, given in seen.items()}
        label, node, after = Label(), ir.Loop(), None
        stage.env = {key: merged.value for key, merged in merges.items()}
        with stage.into(node.body):
            turn(label)
            after = {
                key: value
                for key, value in stage.env.items()
                if is_live(key) and (key in before or key not in stage.leftovers)
            }
        misfits = [
            key
            for key in ([] if after is None else {**merges, **after})
            if key not in merges
            or not merges[key].accept(stage, (after or {}).get(key, values.UNBOUND), [])
        ]
        if not misfits:
            _arrive(stage, stage.body, before, merges)
            if after is not None:
                _arrive(stage, node.body, after, merges)
            label.block.body.append(node)
            stage.emit(label.block)
            return _meet(stage, label.arrivals)
        for key in misfits:
            seen.setdefault(key, [values.UNBOUND]).append((after or {}).get(key, values.UNBOUND))
    stage.refuse(
        f"`{_name(misfits[0])}` changes its length or form in each turn of this loop; keep a fixed "
        "number of values, and `record` the rest"
    )


def count_up(
    stage: Stage,
    count: Value,
    turn: Callable[[Value, Value], Value | None],
    start: Value = values.NONE,
) -> Value:
    """`for index in range(count): carried = turn(index, carried)`; gives the last `carried`."""
    index_key, carried_key = (object(), "j"), (object(), "")

    def one_turn(label: Label) -> None:
        index, carried = stage.env[index_key], stage.env[carried_key]
        is_over = stage.compute(ops.GE, index, count)
        branch(stage, is_over, lambda: leave(stage, label))
        carried = turn(index, carried) or values.NONE
        stage.env |= {carried_key: carried, index_key: strided.add(stage, index, values.ONE)}

    stage.env |= {index_key: values.ZERO, carried_key: start}
    loop(stage, one_turn, (index_key, carried_key))
    del stage.env[index_key]
    return stage.env.pop(carried_key)


def _head(stage: Stage, key: Hashable, given: list[Value], changing: Collection[Hashable]) -> Merge:
    if key in changing and all(map(values.is_number, given)):
        return Number(stage, given, _name(key))
    return merge(stage, given, _name(key))


def _name(key: Hashable) -> str:
    return str(key[1]) if isinstance(key, tuple) else ""


def _meet(stage: Stage, arrivals: list[tuple[ir.Body, Env]]) -> Value:
    if not arrivals:
        raise Unreachable
    envs = [env for _, env in arrivals]
    stage.env = dict(envs[0])
    differing = {
        key: None
        for env in envs[1:]
        for key in {**envs[0], **env}
        if env.get(key) is not envs[0].get(key)
    }
    merges = {
        key: merge(stage, [env.get(key, values.UNBOUND) for env in envs], _name(key))
        for key in differing
    }
    for body, env in arrivals if merges else ():
        _arrive(stage, body, env, merges)
    stage.env |= {key: merged.value for key, merged in merges.items()}
    return stage.env.pop(_RESULT)


def _arrive(stage: Stage, body: ir.Body, env: Env, merges: dict[Hashable, Merge]) -> None:
    """End `body` by giving the merged variables their values on this path, all at once."""
    moves: Moves = []
    with stage.into(body):
        for key, merged in merges.items():
            if not merged.accept(stage, env.get(key, values.UNBOUND), moves):
                stage.refuse(f"`{_name(key)}` has values of too many forms; keep it to one type")
        _move_arrays(stage, env, [(var, pair) for var, pair in moves if var.size is not None])
        scalars = [(var, _atom(stage, value)) for var, value in moves if var.size is None]
        scalars = [(var, atom) for var, atom in scalars if var is not atom]
        targets = [var for var, _ in scalars]
        for position, (var, atom) in enumerate(scalars):
            if isinstance(atom, ir.Var) and atom in targets[:position]:
                scalars[position] = var, stage.copy(Scalar(atom, frozenset([atom.kind]))).var
        stage.emit(*(ops.move(var, atom) for var, atom in scalars))


def _atom(stage: Stage, value: Any) -> ir.Atom:
    if isinstance(value, AsFloat):
        exactness.require_exact(stage, value.value)
        return stage.atom(value.value)
    if isinstance(value, tuple):  # The position in a choice, to be renumbered.
        old, renumbered = value
        if renumbered == list(range(len(renumbered))):
            return stage.atom(old)
        chosen: ir.Expr = 0
        for position, new in reversed(list(enumerate(renumbered))):
            chosen = ops.SELECT(ops.EQ(old.var, position), new, chosen)
        return stage.compute(lambda: chosen).var
    return 0 if value is None else stage.atom(value)


def _move_arrays(stage: Stage, env: Env, moves: Moves) -> None:
    if not moves:
        return
    names = Counter(p.storage for v in env.values() for p in values.parts(v) if isinstance(p, View))
    copies = [pair for _, pair in moves if pair is not None and pair[0] is not pair[1]]
    targets = [target.storage for target, _ in copies]
    for position, (target, source) in enumerate(copies):
        stage.sharing.sources[target.storage].append(source)
        if source.storage is not None and names[source.storage] > 1:
            stage.sharing.aliased.add(source.storage)
        if source.storage in targets[: position + 1]:
            copies[position] = target, strided.allocate(stage, target.kind, target.shape)
            strided.copy_elements(stage, copies[position][1], source)
    for target, source in copies:
        stage.emit(ir.Fresh(target.storage))
        strided.copy_elements(stage, target, source)
    stage.emit(*(ir.Fresh(var) for var, pair in moves if pair is None))
