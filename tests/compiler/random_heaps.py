"""Writes random models with containers, objects, recursion and calls into Python."""

import collections
import heapq
import math
import re
from dataclasses import dataclass, field

import numpy as np
from scipy import interpolate, optimize, stats

from ppl import factor, sample
from ppl.distributions import Bernoulli, Normal
from tests.compiler.random_models import HEADER, START, Writer

__all__ = ["CURVE", "Node", "collections", "heapq", "optimize", "stats"]
__all__ += ["descend", "grow", "nudge", "total", "value_of"]

CURVE = interpolate.CubicSpline([-9.0, 0.0, 1.0, 9.0], [0.0, 0.5, 0.2, 1.0])


@dataclass(eq=False)
class Node:
    size: float
    children: list = field(default_factory=list)

    def shrink(self, by):
        self.size *= by
        return self


def nudge(items, x):
    items[-1] = math.sin(items[-1] + x)
    return items


def total(node):
    return node.size + 0.5 * sum(total(child) for child in node.children[:2])


def grow(depth):
    if depth <= 0 or (yield sample(None, Bernoulli(0.4))):
        return (yield sample(None, Normal(0.0, 1.0)))
    return "sum", (yield from grow(depth - 1)), (yield from grow(depth - 1))


def value_of(tree):
    match tree:
        case ("sum", left, right):
            return value_of(left) + value_of(right)
    return tree


def descend(items, depth):
    if depth:
        items.append((yield sample(None, Normal(0.0, 0.5))))
        yield factor(-(np.tanh(items[-1]) ** 2))
        yield from descend(items, depth - 1)


# In these, x is a float, i is 0, 1 or 2, and L is one of two lists that may be the same.
VALUES = """
L[i % len(L)]
sum(L) / len(L)
max(L, key=abs)
sorted(L)[len(L) // 2]
sum(z * j for j, z in enumerate(L) if z > 0)
len([z for z in L if z < x])
np.mean(np.array(L) * x)
(L is xs) + (L == xs)
table.get(i, x)
sum(table.values())
len({key: 1 for key in table if key})
(i in bag) + len(bag | {i})
sum(sorted(bag))
queue[0] + len(queue)
node.size
total(nodes[i % len(nodes)])
(node is nodes[0]) + (node in nodes)
value_of(tree)
(word == "ab") + len(word)
r[r > x].sum() + len(r)
float(CURVE(x))
optimize.brentq(lambda z: z + z**3 - x, -9, 9)
stats.gumbel_r.cdf(x)
np.quantile(L, 0.3)
""".strip().splitlines()
# A vertical bar stands for a new line.
STATEMENTS = """
L.append(x)
L.insert(i, x)
if len(L) > 1: L.pop(i % 2)
L[i % len(L)] += x
L.sort()
ys = xs
ys = xs[-2:] + [x]
xs, ys = ys, xs
xs = [z * 0.5 for z in L]
ys = nudge(L, x)
heapq.heappush(L, x)
table[i] = x
table.pop(i, None)
table = {key: 0.5 * z for key, z in table.items()}
bag.add(i)
bag.discard(i)
queue.append(x)
queue.rotate()
nodes.append(node := Node(x))
node = nodes[i % len(nodes)]
node.children.append(Node(x).shrink(0.5))
node.size = x
nodes = [own.shrink(0.9) for own in nodes if own.size > x] or [node]
tree = ("sum", tree, x)
word = (word + "ab"[i % 2])[-3:]
r = np.append(r[r < 0.8], x)
r[r > x] *= 0.5
try:|    a = math.tanh(table[i] / i)|except (KeyError, ZeroDivisionError):|    b = x
match L:|    case [one]: a = math.sin(one)|    case [_, *rest]: n = len(rest) % 3
""".strip().splitlines()


class HeapWriter(Writer):
    header = HEADER + "from tests.compiler.random_heaps import *\n"

    def __init__(self, seed):
        super().__init__(seed)
        self.may_fail = False
        self.start = [
            *START,
            "xs, ys, table, bag = [0.1], [0.2, 0.3], {0: 1.0}, {1}",
            "queue = collections.deque([0.5], 3)",
            "nodes, tree, word, r = [node := Node(0.4)], 0.5, 'a', np.zeros(1)",
        ]

    def filled(self, templates):
        parts = {"x": f"math.tanh({super().real(0)})", "i": f"({self.whole(0)} % 3)"}
        parts["L"] = self.pick("xs", "ys")
        return re.sub(r"\b[xiL]\b", lambda found: parts[found[0]], self.random.choice(templates))

    def real(self, depth=2):
        is_own = depth and self.random.random() < 0.4
        return f"math.tanh({self.filled(VALUES)})" if is_own else super().real(depth)

    def draw(self, dist):
        return f"(yield sample(None, {dist}))" if self.pick(0, 1) else super().draw(dist)

    def statement(self, depth):
        chance = self.random.random()
        if chance < 0.05 and self.yields:
            return [f"tree = yield from grow({self.whole(0)} % 3)"]
        if chance < 0.1 and self.yields and (self.may_diverge or not self.is_nested):
            return [f"yield from descend(xs, {self.whole(0) if self.may_diverge else 2} % 3)"]
        if chance < 0.6:
            return [line for _ in range(2) for line in self.filled(STATEMENTS).split("|")]
        return super().statement(depth)

    def function(self, heading, first, depth, size):
        source = super().function(heading, first, depth, size)
        more = " + sum(xs) + sum(ys) + sum(table.values()) + total(nodes[0]) + r.sum()"
        return source.rstrip() + more * ("main" in heading) + "\n"
