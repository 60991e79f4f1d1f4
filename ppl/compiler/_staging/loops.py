"""Loops over items: `for`, `while`, and the generators that they take those from."""

import abc
import ast
import functools
from collections.abc import Callable, Hashable
from types import GeneratorType

from ppl.compiler._ir import ops
from ppl.compiler._staging import exports, flow, iteration, read_ahead, strided
from ppl.compiler._staging.attributes import special_method
from ppl.compiler._staging.expressions import Expressions
from ppl.compiler._staging.frames import CallFrame
from ppl.compiler._standins import values
from ppl.compiler._standins.values import Known, Struct, Value
from ppl.syntax import bound_names, yields_in

# It gets an item, and the label to break by.
Turn = Callable[[Value, flow.Label], object]


class Loops(Expressions):
    @abc.abstractmethod
    def execute(self, frame: CallFrame, body: list[ast.stmt]) -> None: ...

    @abc.abstractmethod
    def consume(self, generator: Struct, take: Callable[[Value], object]) -> None:
        """Run the body of a generator function, with `take` in the place of each `yield`."""

    def for_each(
        self,
        iterable: Value,
        turn: Turn,
        orelse: Callable[[], None] = lambda: None,
        changing: frozenset[Hashable] = frozenset(),
        is_live: Callable[[Hashable], bool] = lambda key: True,
        iterations: list[tuple[Value, Value]] | None = None,
    ) -> None:
        """See `CallFrame` for `iterations`."""
        stage, counter = self.stage, (object(), "j")
        under_way = [] if iterations is None else iterations

        def take(
            option: Value, item: Callable[[], Value], position: Value, end: flow.Label
        ) -> None:
            under_way.append((option, position))
            try:
                turn(item(), end)
            finally:
                under_way.pop()

        def unrolled(option: Value, items: iteration.Items, count: int, end: flow.Label) -> None:
            for position in map(Known, range(count)):
                take(option, lambda: items.at(position), position, end)  # noqa: B023
                items.recount() if items.recount else None
            orelse()

        def generated(option: Struct, end: flow.Label) -> None:
            self._generate(
                option, lambda item: take(option, lambda: item, values.NONE, end), changing
            )
            orelse()

        def one_turn(option: Value, items: iteration.Items, end: flow.Label) -> None:
            def finish() -> None:
                orelse()
                flow.leave(stage, end)

            position, count = stage.env[counter], items.recount() if items.recount else items.count
            if count is not None:
                flow.branch(stage, stage.compute(ops.GE, position, count), finish)
            if items.end_before:
                flow.branch(stage, items.end_before(position), finish)
            length = items.count if isinstance(items.count, Known) else values.NONE
            with stage.turning(length, position):
                take(option, lambda: items.at(position), position, end)
            stage.env[counter] = strided.add(stage, position, values.ONE)

        def run(option: Value) -> None:
            end = flow.Label()
            if not isinstance(option, Known) and (own := special_method(stage, option, "__iter__")):
                flow.split(stage, [stage.call(own, option)], run)
            elif values.is_generator(option):
                flow.block(stage, end, lambda: generated(option, end))
            elif (listed := iteration.listed_by_python(stage, option)) is not None:
                flow.split(stage, [listed], run)
            elif (items := iteration.items_of(stage, option)).unrolls and (
                count := iteration.known_count(stage, items)
            ) is not None:
                flow.block(stage, end, lambda: unrolled(option, items, count, end))
            else:
                stage.env[counter] = values.ZERO
                stage.leftovers.add(counter)  # A `return` leaves it behind.
                length = None if items.recount else items.count
                own_turn = functools.partial(one_turn, option, items)
                flow.loop(stage, own_turn, changing | {counter}, is_live, length)
                del stage.env[counter]

        # As a name of its own, so that an array that is being looped over counts as having two.
        stage.env[kept := (object(), "")] = iterable
        stage.leftovers.add(kept)
        flow.split(stage, [iterable], run)
        del stage.env[kept]

    def _generate(
        self, generator: Struct, take: Callable[[Value], object], changing: frozenset[Hashable]
    ) -> None:
        if generator.kind is GeneratorType:
            return self.consume(generator, take)
        node, stage = values.literal(generator["node"]), self.stage
        frame, position = self.scope_of(values.literal(generator["frame"]), node), stage.position

        def run(clauses: list[ast.comprehension], iterable: Value) -> None:
            def passes(tests: list[ast.expr]) -> None:
                if tests:
                    flow.branch(stage, self.test(frame, tests[0]), lambda: passes(tests[1:]))
                elif clauses[1:]:
                    run(clauses[1:], self.evaluate(frame, clauses[1].iter))
                else:
                    item, stage.position = self.element(frame, node), position
                    take(item)

            def turn(item: Value, _: flow.Label) -> None:
                self.assign(frame, clauses[0].target, item)
                passes(clauses[0].ifs)

            with read_ahead.unchanged(stage, iterable):
                self.for_each(iterable, turn, changing=changing)

        run(node.generators, generator["items"])

    def _loop(self, frame: CallFrame, node: ast.For | ast.While) -> None:
        stage, live = self.stage, frame.source.live[node] | frame.source.captured
        changing = frozenset(filter(None, map(frame.key, bound_names(node))))

        def is_live(key: Hashable) -> bool:
            return not (isinstance(key, tuple) and frame.owns(key)) or key[1] in live

        def run_body(end: flow.Label) -> None:
            frame.loops.append((end, following := flow.Label()))
            try:
                flow.block(stage, following, lambda: self.execute(frame, node.body))
            finally:
                frame.loops.pop()

        def orelse() -> None:
            self.execute(frame, node.orelse)

        forgets = stage.plan.forgets and yields_in([node])
        if forgets:
            stage.logarithms = {}  # See `sites._detach`.
        if isinstance(node, ast.For):

            def turn(item: Value, end: flow.Label) -> None:
                self.locate(frame, node)
                self.assign(frame, node.target, item)
                run_body(end)

            iterable = self.evaluate(frame, node.iter)
            iterable = exports.without_addresses(stage, iterable) if forgets else iterable
            self.locate(frame, node)
            with read_ahead.unchanged(stage, iterable):
                self.for_each(iterable, turn, orelse, changing, is_live, frame.iterations)
            return

        def while_turn(end: flow.Label) -> None:
            def finish() -> None:
                orelse()
                flow.leave(stage, end)

            frame.statement = node
            flow.branch(stage, self.test(frame, node.test), lambda: None, finish)
            with stage.turning(values.NONE, None):
                run_body(end)

        flow.loop(stage, while_turn, changing, is_live)
