"""Lowered functions, and the saved frames that they resume from."""

import ast
import gc
import inspect
from collections.abc import Generator
from types import CellType, CodeType, FunctionType, GeneratorType
from typing import Any, NoReturn, Self

from ppl.errors import TaskError
from ppl.syntax import StageLog, read_definition
from ppl.tasks._lowering.pipeline import lower
from ppl.tasks._lowering.scope import CELLS, POINT, SAVED, SEEK, LoweringOptions, NotLowerableError
from ppl.tasks._reach import Namespace, data_globals

AnyGenerator = Generator[Any, Any, Any]

# By the id of each code object that a program has compiled; the program keeps that code alive.
programs_by_code: dict[int, "Program"] = {}
# Those of them with no `try` or `with`, whose generators can simply be dropped.
codes_without_cleanup: set[int] = set()


class Program:
    """One function, lowered with some options. Raises `NoSourceError`, `NotLowerableError`."""

    def __init__(
        self, code: CodeType, namespace: Namespace, options: LoweringOptions, runtime: object
    ) -> None:
        definition = read_definition(code, namespace)
        self.code, self.namespace, self.options = code, namespace, options
        self.file_text = definition.file_text
        log = StageLog(code.co_name)
        log.done("task-source.py", lambda: ast.unparse(read_definition(code, namespace).node))
        try:
            self.lowered, assembler = lower(code, definition, options, runtime, namespace)
        except (NotLowerableError, RecursionError):
            raise
        except Exception as error:
            raise TaskError(f"{code.co_name} cannot be lowered: {log.report(error)}") from error
        log.done("task-lowered.py", lambda: _as_text(assembler.body))
        self.points, self.counters = self.lowered.points, self.lowered.counters
        # Sorted, which is how the compiler orders the free variables of every closure.
        self.cells = assembler.cells
        self.data_globals = data_globals(code, namespace)

        variables = {name for point in self.points for name in point.variables}
        self._resume_code = self._register(assembler.resume_code(variables))
        self.resume = None if self.cells else FunctionType(self._resume_code, namespace)
        if not code.co_flags & inspect.CO_GENERATOR:
            self._start_code = self._register(assembler.start_code())

    def starter(self, function: FunctionType) -> FunctionType:
        """A generator function that does what the plain `function` does."""
        defaults, closure = function.__defaults__, function.__closure__
        lowered = FunctionType(self._start_code, self.namespace, None, defaults, closure)
        lowered.__kwdefaults__ = function.__kwdefaults__
        return lowered

    def generator(self, frame: "Frame") -> AnyGenerator:
        """A generator that reads `frame` when it is first advanced, and seeks the frame's point."""
        generator: AnyGenerator = self.resumer(frame.cells)(frame.point, frame.variables)
        return generator

    def resumer(self, cells: tuple[CellType, ...]) -> FunctionType:
        return self.resume or FunctionType(self._resume_code, self.namespace, None, None, cells)

    def frame_of(self, generator: "GeneratorType[Any, Any, Any]") -> "Frame":
        """The state of one of this program's generators. Its dead variables are not left out."""
        variables = generator.gi_frame.f_locals  # type: ignore[union-attr]
        if generator.gi_suspended:
            cells = variables[CELLS].__closure__ if self.cells else ()
            return Frame(self, variables[POINT], variables, cells)
        cells = function_of(generator).__closure__ or ()
        return Frame(self, variables[SEEK], variables[SAVED], cells)

    def first_frame(self, generator: "GeneratorType[Any, Any, Any]") -> "Frame":
        """The state of an unstarted generator of the original function."""
        arguments = dict(generator.gi_frame.f_locals)  # type: ignore[union-attr]
        if not self.cells:
            return Frame(self, 0, arguments, ())
        cells = {n: CellType(arguments[n]) if n in arguments else CellType() for n in self.cells}
        if free := self.code.co_freevars:
            cells.update(zip(free, function_of(generator).__closure__ or (), strict=True))
        return Frame(self, 0, arguments, tuple(cells.values()))

    def _register(self, code: CodeType) -> CodeType:
        programs_by_code[id(code)] = self
        if not self.lowered.has_cleanup:
            codes_without_cleanup.add(id(code))
        return code


class Frame:
    """A suspended call as plain data. Unlike a generator, it runs nothing when it is dropped."""

    __slots__ = ("cells", "point", "program", "variables")

    def __init__(
        self, program: Program, point: int, variables: dict[str, Any], cells: tuple[CellType, ...]
    ) -> None:
        self.program, self.point, self.variables, self.cells = program, point, variables, cells

    # In a snapshot it takes a generator's place, also inside `zip` or `enumerate`.
    def __iter__(self) -> Self:
        return self

    def __next__(self) -> NoReturn:
        raise TaskError("a saved generator cannot be advanced")


def delegation_chain(stack: object) -> list[Any]:
    """A generator and those it delegates to by `yield from`, outermost first."""
    chain = []
    while type(stack) is GeneratorType:
        chain.append(stack)
        stack = delegate_of(stack)
    return chain


def delegate_of(generator: "GeneratorType[Any, Any, Any]") -> Any:
    # Python 3.11 crashes if `gi_yieldfrom` is read while the generator runs in another greenlet.
    return generator.gi_yieldfrom if generator.gi_suspended else None


def function_of(generator: "GeneratorType[Any, Any, Any]") -> FunctionType:
    """The function that made `generator`. Only the collector's view of a frame leads to it."""
    code = generator.gi_code
    return next(
        f for f in gc.get_referents(generator) if type(f) is FunctionType and f.__code__ is code
    )


def _as_text(body: list[ast.stmt]) -> str:
    return ast.unparse(ast.fix_missing_locations(ast.Module(body, []))) + "\n"
