"""Branches, loops and jumps in the lowered program, with the names merged where paths meet."""

import functools
import math
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from typing import Any, NoReturn, TypeVar, cast

from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir import ops
from ppl.compiler._staging import exactness, strided
from ppl.compiler._staging.merging import AsFloat, Merge, Moves, Number, merge
from ppl.compiler._staging.stage import Stage, Unreachable
from ppl.compiler._standins import values
from ppl.compiler._standins.values import Boxed, Held, Known, OneOf, Scalar, Unbound, Value, View

Env = dict[Hashable, Value]
_F = TypeVar("_F", bound=Callable[..., Value])
_RESULT = object()
_MOST_PASSES, _MOST_VARIANTS = 20, 256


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
    return _meet(stage, label.arrivals) if label.arrivals else dead_end(stage, label.block)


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
        if is_fault and _has_no_effect(failing):
            assert isinstance(last, ir.Check)
            holds = stage.compute(ops.NOT, test) if failing is node.then else stage.copy(test)
            stage.emit(ir.Check(holds.var, last.number), *other)
            return _meet(stage, arrivals)
    stage.emit(node)
    return _meet(stage, arrivals) if arrivals else dead_end(stage, node)


def dead_end(stage: Stage, node: ir.Statement) -> NoReturn:
    """After a statement from which no path goes on.

    If each ends in a fault, the code that all particles share must stop too.
    """
    faults = [check for check in ir.find(ir.Check, node) if check.holds is False]
    if faults and not ir.escaping_jumps(node):
        stage.emit(ir.Check(False, faults[-1].number))
    raise Unreachable


def _has_no_effect(body: ir.Body) -> bool:
    has_calls = any(isinstance(node, ir.Together | ir.Recurse) for node in ir.walk(*body))
    return not (has_calls or ir.suspends(*body) or ir.escaping_jumps(*body))


def split(stage: Stage, given: Sequence[Value], use: Callable[..., Value | None]) -> Value:
    """`use(*values)`, once for each option of those that are a `OneOf`. None is `Boxed`."""
    for at, choice in enumerate(given):
        if isinstance(choice, OneOf):
            return switch(
                stage,
                choice.position,
                choice.options,
                lambda option: split(stage, [*given[:at], option, *given[at + 1 :]], use),  # noqa: B023
            )
        if values.is_a(choice, Boxed):
            return split(stage, [*given[:at], stage.opened(choice), *given[at + 1 :]], use)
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
    length: Value | None = None,
) -> Value:
    """Repeat `turn` until it leaves by the label. It is translated until the stand-ins settle.

    `changing` is a guess at the numbers that it assigns, which saves a pass. `length` is the
    most turns that it takes.
    """
    before = {key: value for key, value in stage.env.items() if is_live(key)}
    seen = {key: [value] for key, value in before.items()}
    settled = stage.learned.settled.setdefault((stage.origin, len(stage.turns)), {})
    for key in settled.keys() & seen.keys():
        seen[key].append(settled[key])
    for _ in range(_MOST_PASSES):
        merges = {key: _head(stage, key, given, changing) for key, given in seen.items()}
        label, node, after = Label(), ir.Loop(length=length_of(stage, length)), None
        stage.env = dict(start := {key: merged.value for key, merged in merges.items()})
        with stage.into(node.body):
            turn(label)
            after = {
                key: value
                for key, value in stage.env.items()
                if is_live(key) and (key in before or key not in stage.leftovers)
            }
        require_held_in(
            stage, before, (v for k, v in (after or {}).items() if v is not start.get(k))
        )
        misfits = [
            key
            for key in ([] if after is None else {**merges, **after})
            if key not in merges or not fits(stage, merges[key], (after or {}).get(key))
        ]
        if not misfits:
            arrive(stage, stage.body, before, merges)
            if after is not None:
                arrive(stage, node.body, after, merges)
            label.block.body.append(node)
            stage.emit(label.block)
            return _meet(stage, label.arrivals)
        settled |= {key: after[key] for key in stage.tallies if after and key in misfits}
        for key in misfits:
            seen.setdefault(key, [values.UNBOUND]).append((after or {}).get(key, values.UNBOUND))
    stage.refuse(f"`{name_of(misfits[0])}` takes a new form in each turn of this loop")


def length_of(stage: Stage, count: Value | None) -> ir.Atom | None:
    return stage.atom(count) if isinstance(count, Known) and values.is_number(count) else None


def fits(stage: Stage, merged: Merge, value: Value | None) -> bool:
    value = value or values.UNBOUND
    if _fits_whole(stage, merged, value):
        return True
    choice = _first_choice(value)
    variants = [values.replaced(value, choice, own) for own in choice.options] if choice else []
    return bool(variants) and all(fits(stage, merged, own) for own in variants)


def _fits_whole(stage: Stage, merged: Merge, value: Value) -> bool:
    with stage.into([]):
        return merged.accept(stage, value, [])
    return True  # No particle has such a value.


def _first_choice(value: Value) -> OneOf | None:
    """Unless it has too many variants to go through."""
    choices = [part for part in values.parts(value) if isinstance(part, OneOf)]
    count = math.prod(len(choice.options) for choice in choices)
    return choices[0] if choices and (count <= _MOST_VARIANTS or not choices[1:]) else None


def require_held_in(stage: Stage, env: Env, kept: Iterable[Value]) -> None:
    """An object that outlasts the turn or the call that made it needs a place of its own."""
    for part in (part for value in kept for part in values.parts(value)):
        if values.is_a(part, Held) and values.literal(part["key"]) not in env:
            stage.promote(part.origins, "an object that outlasts the turn that made it")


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
    stage.leftovers |= {index_key, carried_key}
    loop(stage, one_turn, (index_key, carried_key), length=count)
    del stage.env[index_key]
    return stage.env.pop(carried_key)


def _head(stage: Stage, key: Hashable, given: list[Value], changing: Collection[Hashable]) -> Merge:
    if key in changing and all(map(values.is_number, given)):
        return Number(stage, given, name_of(key))
    return merge(stage, given, name_of(key), turns=len(given))


def name_of(key: Hashable) -> str:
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
        key: merge(stage, [env.get(key, values.UNBOUND) for env in envs], name_of(key))
        for key in differing
    }
    for body, env in arrivals if merges else ():
        arrive(stage, body, env, merges)
    stage.env |= {key: merged.value for key, merged in merges.items()}
    return stage.env.pop(_RESULT)


def arrive(stage: Stage, body: ir.Body, env: Env, merges: dict[Hashable, Merge]) -> None:
    """End `body` by giving the merged variables their values on this path, all at once."""
    moves: Moves = []
    with stage.into(body):
        for key, merged in merges.items():
            if not merged.accept(stage, env.get(key, values.UNBOUND), moves):
                return _arrive_by_option(stage, env, key, merges)
        _move_arrays(stage, env, [(var, pair) for var, pair in moves if var.size is not None])
        scalars = [(var, _atom(stage, value)) for var, value in moves if var.size is None]
        scalars = [(var, atom) for var, atom in scalars if var is not atom]
        targets = [var for var, _ in scalars]
        for position, (var, atom) in enumerate(scalars):
            if isinstance(atom, ir.Var) and atom in targets[:position]:
                scalars[position] = var, stage.copy(Scalar(atom, frozenset([atom.kind]))).var
        stage.emit(*(ops.move(var, atom) for var, atom in scalars))


def _arrive_by_option(stage: Stage, env: Env, key: Hashable, merges: dict[Hashable, Merge]) -> None:
    """For options that have come to share a stand-in, as two strings that Python keeps do."""
    if (choice := _first_choice(env.get(key, values.UNBOUND))) is None:
        stage.refuse(f"`{name_of(key) or 'a value'}` takes too many forms; keep it to one type")
    body, position = stage.body, stage.copy(choice.position)
    for number, option in enumerate(choice.options):
        if number + 1 < len(choice.options):
            with stage.into(body):
                stage.emit(node := ir.If(stage.compute(ops.EQ, position, number).var))
            own, body = node.then, node.orelse
        else:
            own = body
        arrive(stage, own, env | {key: values.replaced(env[key], choice, option)}, merges)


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
