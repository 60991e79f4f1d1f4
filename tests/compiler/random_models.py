"""Writes random models in the language that the compiler takes, or at its edge."""

import random
import re

from tests.compiler import awkward

HEADER = """\
import math
import numpy as np
from ppl import factor, model, observe, record, sample
from ppl.distributions import *
from tests.compiler.awkward import *

GAIN = 0.6
"""
START = ["a, b, n, k = 0.5, 1, 2, 0", "flag, pair, last = False, (0.0, 1), None", "v = np.zeros(3)"]


class Writer:
    header = HEADER

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.names, self.counters, self.callable = 0, [], []
        self.yields = self.in_submodel = False
        # Without random jumps or observations under a random test, particles run together.
        self.may_diverge = seed % 2 == 1
        self.may_fail = seed % 5 == 0
        self.is_nested = self.may_be_declined = False
        self.start = START

    def pick(self, *options):
        chosen = self.random.choice(options)
        return chosen() if callable(chosen) else chosen

    def name(self):
        self.names += 1
        return (
            f'("s{self.names}", {", ".join(self.counters)})'
            if self.counters
            else f'"s{self.names}"'
        )

    def real(self, depth=2):
        if depth == 0:
            return self.pick(
                "a", "b", "a", "GAIN", "0.3", "(-1.25)", "pair[0]", "v[1]", "y[0]", "n"
            )

        def inner():
            return self.real(depth - 1)

        options = [
            inner,
            lambda: f"({inner()} {self.pick('+', '-', '*')} {inner()})",
            lambda: f"({inner()} / (1 + abs({inner()})))",
            lambda: f"{self.pick('math.tanh', 'np.sin', 'math.atan', 'abs', '-')}({inner()})",
            lambda: f"{self.pick('math', 'np')}.{self.pick('log', 'sqrt')}(0.5 + {inner()} ** 2)",
            lambda: f"math.exp(-abs({inner()}))",
            lambda: f"{self.pick('min', 'max')}({inner()}, {inner()})",
            lambda: f"({inner()} if {self.test(depth - 1)} else {inner()})",
            lambda: f"{self.pick('y', 'v')}[{self.whole(depth - 1)} % 3 - {self.pick(0, 3)}]",
            lambda: self.pick(
                "(v @ m[1])", "v.sum()", "v.max()", "(last if last is not None else b)"
            ),
        ]
        if self.callable:
            options.append(
                lambda: f"{self.pick(*self.callable)}({inner()}, n={self.whole(0)}, y=y, m=m, d=d)"
            )
        if self.yields:
            options += [lambda: self.draw(self.continuous(depth - 1))] * 2
        if self.may_fail and self.random.random() < 0.1:
            return self.pick("math.log(a + 2)", "y[n + k]", "(1 / (k - 3))", "(last or 0) + late")
        return self.pick(*options)

    def whole(self, depth=2):
        if depth == 0:
            return self.pick("n", "k", "1", "pair[1]", "len(y)", *self.counters)

        def inner():
            return self.whole(depth - 1)

        options = [
            inner,
            lambda: f"({inner()} {self.pick('+', '-', '*', '&')} {inner()})",
            lambda: f"({inner()} {self.pick('//', '%')} {self.pick(2, -3)})",
            lambda: f"int({self.test(depth - 1)})",
            lambda: (
                f"{self.pick('int', 'round', 'math.floor')}(3 * math.tanh({self.real(0)}) + 0.137)"
            ),
        ]
        if self.yields:
            options += [lambda: self.draw(self.discrete(depth - 1))] * 2
        return self.pick(*options)

    def test(self, depth=2):
        if depth == 0:
            return self.pick("flag", "(a > 0.21)", "(k < n)", "(y[1] > 0)", "(last is None)")
        return self.pick(
            lambda: f"({self.real(depth - 1)} + 0.0123 < {self.real(depth - 1)})",
            lambda: f"({self.whole(depth - 1)} {self.pick('==', '!=', '<=')} {self.whole(0)})",
            lambda: f"({self.test(depth - 1)} {self.pick('and', 'or')} {self.test(depth - 1)})",
            lambda: f"(not {self.test(depth - 1)})",
        )

    def continuous(self, depth):
        centre, scale = f"math.tanh({self.real(depth)})", f"0.7 + math.cos({self.real(0)}) ** 2"
        return self.pick(
            f"Normal({centre}, {scale})",
            f"Normal({centre}, 1)",
            f"Laplace({centre}, {scale})",
            f"Uniform(-2, 1 + {centre})",
            f"Gamma({scale}, 2)",
        )

    def discrete(self, depth):
        p = f"(0.5 + 0.4 * math.tanh({self.real(depth)}))"
        return self.pick(f"Bernoulli({p})", f"Poisson(2 * {p})", "Categorical([0.2, 0.5, 0.3])")

    def draw(self, dist):
        return f"(yield sample({self.name()}, {dist}))"

    def observation(self):
        value = f"y[{self.pick(*self.counters, '1')} % len(y)]"
        return self.pick(
            lambda: [f"yield observe(Normal(math.tanh({self.real(1)}), 0.8), {value})"],
            lambda: [f"yield factor(-abs(math.tanh({self.real(1)})))"],
            lambda: ["yield observe(Normal(np.tanh(v), 2), y[:3])"],
        )

    def block(self, depth, size):
        return [line for _ in range(size) for line in self.statement(depth)]

    def nested(self, heading, depth, is_random=True, counter=None, before=()):
        was_nested, self.is_nested = self.is_nested, self.is_nested or is_random
        self.counters += [counter] if counter else []
        body = [*before, *self.block(depth - 1, self.random.randint(1, 3))]
        if counter and self.may_jump() and self.random.random() < 0.4:
            jump = [f"if {self.test(1)}:", f"    {self.pick('break', 'continue')}"]
            body = [*before, *jump, *body[len(before) :]] if self.pick(0, 1) else [*body, *jump]
        del self.counters[len(self.counters) - bool(counter) :]
        self.is_nested = was_nested
        return [heading, *(f"    {line}" for line in body)]

    def may_jump(self):
        return self.may_diverge or self.is_nested or not self.yields

    def statement(self, depth):
        options = [
            lambda: [f"{self.pick('a', 'b', 'last', 'late')} = 2 * math.tanh({self.real()})"],
            lambda: [f"a, b = b, math.sin(a + {self.real(1)})"],
            lambda: [f"{self.pick('n', 'k')} = {self.whole()} % 4"],
            lambda: [f"flag = {self.test()}"],
            lambda: [f"pair = (math.sin({self.real(1)}), {self.whole(1)} % 5)"],
            lambda: [f"v[{self.whole(1)} % 3] {self.pick('=', '+=')} math.sin({self.real(1)})"],
            lambda: [
                self.pick(
                    "v = np.tanh(m @ v + a)", "v = v[::-1] * 0.9", "v[:2] = v[1:]", "last = None"
                )
            ],
        ]
        if self.yields:
            options.append(lambda: [f"yield record({self.name()}, {self.real(1)})"])
            options.append(lambda: [f"v = {self.draw('Normal(np.tanh(v), 0.5)')}"])
        if self.yields and (self.may_diverge or not self.is_nested):
            options += [self.observation] * 3
            if not self.in_submodel:
                options.append(self.submodel_call)
        if depth:
            options += [lambda: self.compound(depth)] * 5
        return self.pick(*options)

    def submodel_call(self):
        self.names += 1
        prefix = f"m{self.names}" + "".join(f"_{{{counter}}}" for counter in self.counters)
        return [f'b = yield from sub(y, m, d, a).prefixed(f"{prefix}")']

    def compound(self, depth):
        self.names += 1
        i = f"i{self.names}"
        return self.pick(
            lambda: self.nested(f"if {self.test()}:", depth),
            lambda: self.nested(f"if {self.test()}:", depth) + self.nested("else:", depth),
            lambda: self.nested(
                f"if y[{self.pick(*self.counters, '0')} % 3] > 0:", depth, self.is_nested
            ),
            lambda: self.nested(f"for {i} in range({self.whole(1)} % 3):", depth, counter=i),
            lambda: self.nested(f"for {i} in range(1, 3):", depth, False, i),
            lambda: self.nested(f"for {i}, (a, row) in enumerate(zip(y, m[1:])):", depth, False, i),
            lambda: [
                f"{i} = 0",
                *self.nested(f"while {i} < 2 and {self.test(0)}:", depth, True, i, [f"{i} += 1"]),
            ],
            lambda: (
                [f"if {self.test(1)} and a > 0.9:", "    return a"]
                if self.may_diverge
                else ["pass"]
            ),
        )

    def function(self, heading, first, depth, size):
        body = [*self.start, first, *self.block(depth, size), "return a + b + v[0]"]
        return "\n".join(["", heading, *(f"    {line}" for line in body), ""])


class WideWriter(Writer):
    """With aliases, classes, pandas and mixed types. Every third may be declined."""

    def __init__(self, seed):
        super().__init__(seed)
        self.may_be_declined, self.may_fail = seed % 3 == 0, False
        self.tricks = int(self.may_be_declined)
        self.start = [*START, "w, q, o = v * 1.0, 1, Drift(0.5)", "u, s = [0.5, 1], EXPOSURE * 0.5"]

    def real(self, depth=2):
        chance = self.random.random()
        if chance > (0.3 if depth else 0.2):
            return super().real(depth)
        if not depth:
            return self.pick("q", "o.level", "u[0]", "u[1]", "w[2]", "s.values[1]", "d.p[k % 3]")
        is_tricky = self.tricks and chance < 0.15
        self.tricks -= is_tricky
        template = self.random.choice(awkward.TRICKY if is_tricky else awkward.COMPILED)
        parts = {"x": f"math.tanh({self.real(0)})", "i": f"({self.whole(0)} % 3)"}
        parts["v"] = self.pick("v", "w", "np.tanh(v)")
        filled = re.sub(r"(?<![.\w])[xiv]\b(?!=)", lambda found: parts[found[0]], template)
        return f"({filled})"

    def statement(self, depth):
        if self.random.random() > 0.4:
            return super().statement(depth)
        options = [
            lambda: f"q = {self.whole(1)} % 5 if {self.test(1)} else math.tanh({self.real(1)})",
            lambda: f"q = (q * {self.whole(0)} + {self.pick(1, 'q')}) % {self.pick(7, 2**31)} % 9",
            lambda: f"o = {self.pick('Drift', 'Damped')}(math.tanh(o({self.real(1)})))",
            lambda: f"u[{self.whole(1)} % 2] = math.tanh({self.real(1)})",
            lambda: f"u[1] += {self.whole(0)} % 2",
            lambda: self.pick("s = np.tanh(s + v)", "s = DESIGN @ np.tanh(w)", "a = s.mean()"),
            lambda: self.pick("w = np.tanh(d.q * w)", "w = v.copy()", "w = s.to_numpy() * 0.5"),
            lambda: f"z = {self.pick('v', 'w', 'v[::-1]', 'Holder(w).items')}; z[0] *= 0.5; del z",
        ]
        if self.may_be_declined:
            options += [
                lambda: self.pick("w = v", "w = v[::-1]", "w = np.asarray(v)", "v, w = w, v"),
                lambda: f"w[{self.whole(0)} % 3] += 0.25",
                lambda: self.pick("z = mean(u); u[0] = 0.1; a = z[0]", "s = SHUFFLED * w"),
            ]
        return [self.pick(*options)]


def write_model(writer):
    """Its `main` takes a vector of four, a square matrix of three, and a table `d` of three."""
    source = writer.header + writer.function(
        "def helper(x, *, n, y, m, d):", "a = math.tanh(x)", 1, 1
    )
    writer.callable, writer.yields, writer.in_submodel = ["helper"], True, True
    source += writer.function(
        "@model\ndef sub(y, m, d, x):", "a = yield sample('x', Normal(x, 1))", 0, 1
    )
    writer.in_submodel = False
    return source + writer.function(
        "@model\ndef main(y, m, d):", "a = yield sample('a', Normal(0, 1))", 2, 4
    )
