"""Writes random programs that produce from every kind of place."""

import random

PRELUDE = """
import contextlib, functools

def helper(x, *, bump=0):
    y = produce(x + 100)
    return (x + y + bump) % 50

def recurse(n):
    return produce(n) if n <= 0 else produce(-n) + recurse(n - 1)

def decorate(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)
    return wrapper

@decorate
def decorated(x):
    try:
        return helper(x) + 1
    finally:
        produce("decorated")

def add_up(*args, **kwargs):
    return sum(args) + sum(kwargs.values())

def numbers(n):
    for i in range(n):
        yield i * i

@decorate
def inner(n):
    total = 0
    for i in range(n):
        total += yield ("inner", i)
        total += helper(i)
    return total

def exhausted():
    produce("exhausted")
    return next(iter(()))

class Failure(Exception):
    def __init__(self, code, label):
        super().__init__(code)
        self.label = label

class Base:
    def step(self, x):
        return produce(("base", x))

class Box(Base):
    def __init__(self):
        self.n = 0
        self.__hidden = 0
    def step(self, x):
        __got = super().step(x)
        self.__hidden += __got
        return self.__hidden % 7
    def __add__(self, other):
        self.n += 1
        return produce(("operator", other))

class Manager:
    def __init__(self, swallow):
        self.swallow = swallow
    def __enter__(self):
        return produce("enter")
    def __exit__(self, kind, error, traceback):
        produce(("exit", kind and kind.__name__))
        return self.swallow and kind is not GeneratorExit

@contextlib.contextmanager
def bracket(log):
    log.append(1)
    try:
        yield len(log)
    finally:
        log.append(2)
"""

START = """
def main(a, xs):
    b, c = 1, 2
    table, box, alias = {0: 1, 1: 2}, Box(), xs
    push = xs.append
    def local(k):
        nonlocal c
        c = (c + produce(("local", c, k))) % 50
        return c
"""

EXPRESSIONS = [
    "({e} + {e})",
    "({e} - {e} % 3)",
    "(-{e})",
    "({e} if {e} % 2 else {e})",
    "({e} % 2 and {e})",
    "({e} % 3 or {e} or {e})",
    "int({e} < {e} <= {e})",
    "(b := {e} % 9)",
    "[{e}, *[{e}], {e}][{e} % 3]",
    "sum([{e}, {e}, {e}][{e} % 2 : {e} % 4])",
    "{{0: {e}, **{{1: {e}}}, 2: {e}}}[{e} % 3]",
    "len(f'{{{v}}}:{{{e}:>{{{e} % 5}}}}')",
    "add_up({e}, *xs, {e}, k={e}, **{{KEY: {e}}})",
    "max({e}, {e})",
    "helper({e}, bump={e})",
    "recurse({e} % 3)",
    "decorated({e})",
    "local({e})",
    "box.step({e})",
    "sum([produce(i + a) for i in range({e} % 3) if i != b])",
    "len({{i: helper(j) for i in range(2) for j in range(i + 1)}})",
    "(lambda z: produce(z + c))({e})",
    "sum(i for i in range({e} % 4))",
]
OPAQUE_EXPRESSIONS = ["(box + {e})", "sum(map(helper, [{e}, 2]))", "sum(helper(i) for i in (1, 2))"]

SIMPLE_STATEMENTS = [
    "{v} = {e} % 50",
    "{v} += {e} % 5",
    "a, table[{e} % 2] = {e} % 9, {e}",
    "a = b = {e} % 9",
    "table[{e} % 2] += {e}",
    "box.n += {e}",
    "push({e} % 9)",
    "alias[0] = {e} % 9",
    "{v}: int = {e} % 50",
    "produce((a, b, c, len(xs), xs[0], box.n, table[0], table[1]))",
    "produce({e})",
    "assert {e} % 7, {e}",
    "spare = {e}; del spare",
    "if {e} % 4 == 0: raise Failure({e}, 'label')",
    "if {e} % 4 == 0: raise KeyError({e}) from None",
    "if {e} % 5 == 0: return {e}",
    "if {e} % 5 == 0: exhausted()",
]

LOOPS = [
    "for {v} in range({e} % 4):",
    "for {v} in xs[:3]:",
    "for a, b in table.items():",
    "for a, (b, c) in enumerate(zip(numbers(3), reversed(range(5)))):",
    "for {v} in numbers({e} % 4):",
]


class _Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.is_generator = self.random.random() < 0.4
        self.is_opaque = self.random.random() < 0.2
        self.counters = 0

    def fill(self, template, depth=2):
        for marker, make in (("{e}", lambda: self.expression(depth)), ("{v}", self.variable)):
            template = template.replace(marker, "\0")
            while "\0" in template:
                template = template.replace("\0", make().replace("{", "{{").replace("}", "}}"), 1)
        return template.replace("{{", "{").replace("}}", "}")

    def variable(self):
        return self.random.choice("abc")

    def expression(self, depth):
        roll = self.random.random()
        if depth < 0:  # Inside an f-string or the iterable of a comprehension.
            return self.random.choice(["a", "3", "produce(b)", "helper(c)"])
        if depth == 0 or roll < 0.45:
            return self.random.choice([*"abc", "1", "2", "7", "produce(a)", "xs[0]", "box.n"])
        if self.is_generator and roll < 0.6:
            return self.fill(
                self.random.choice(["(yield {e})", "(yield from inner({e} % 3))"]), depth - 1
            )
        template = self.random.choice(EXPRESSIONS + OPAQUE_EXPRESSIONS * self.is_opaque)
        restricted = "f'" in template or " for " in template
        return self.fill(template, -1 if restricted else depth - 1)

    def block(self, depth, in_loop, extra=()):
        lines = list(extra)
        for _ in range(self.random.randint(1, 3)):
            lines += self.statement(depth, in_loop)
        return ["    " + line for line in lines]

    def statement(self, depth, in_loop):
        choose, roll = self.random.choice, self.random.random()
        if in_loop and roll < 0.15:
            return [self.fill("if {e} % 2: " + choose(["break", "continue"]), 1)]
        if depth == 0 or roll < 0.5:
            return [self.fill(choose(SIMPLE_STATEMENTS))]

        def clause(header, looping=in_loop, extra=(), chance=1.0):
            if self.random.random() > chance:
                return []
            return [self.fill(header, 1), *self.block(depth - 1, looping, extra)]

        self.counters += 1
        match choose(["if", "for", "while", "try", "try", "with", "match"]):
            case "if":
                return (
                    clause("if {e} % 2:")
                    + clause("elif {e} % 2:", chance=0.3)
                    + clause("else:", chance=0.5)
                )
            case "for":
                return clause(choose(LOOPS), True) + clause("else:", chance=0.3)
            case "while":
                n = f"n{self.counters}"
                loop = clause(f"while {n} < 2 and {{e}} % 5:", True, [f"{n} += 1"])
                return [f"{n} = 0", *loop, *clause("else:", chance=0.3)]
            case "with":
                header = choose(
                    ["Manager({e} % 2) as {v}", "bracket(xs) as {v}", "Manager(0), bracket(xs)"]
                )
                return clause(f"with {header}:")
            case "match":
                cases = (
                    clause("case (0, a):")
                    + clause("case (1, b) if {e} % 2:")
                    + clause("case _:", chance=0.5)
                )
                return [
                    self.fill("match ({e} % 3, {e} % 9):", 1),
                    *("    " + line for line in cases),
                ]
        error = f"error{self.counters}"
        seen = [
            f"produce(({error}.label, type({error}.__context__).__name__))",
            f"produce({error}.args)",
        ]
        handlers = clause(f"except Failure as {error}:", extra=seen, chance=0.6)
        if handlers and self.random.random() < 0.3:
            handlers.append("    raise")
        handlers += clause("except (KeyError, StopIteration, AssertionError):", chance=0.5)
        otherwise = clause("else:", chance=0.3) if handlers else []
        return (
            clause("try:")
            + handlers
            + otherwise
            + clause("finally:", chance=0.5 if handlers else 1)
        )


def write_program(seed):
    """The source of a module with `main(a, xs)`, and whether it produces from opaque places."""
    writer = _Writer(seed)
    body = writer.block(3, False) + writer.block(2, False) + ["    return a, b, c, xs, box.n"]
    return "KEY = 'j'" + PRELUDE + START + "\n".join(body) + "\n", writer.is_opaque
