"""Writes small random models whose sites are fixed and continuous, to check gradients on.

A model keeps the numbers `a`, `b` and `c`, the vectors `v` and `w` and the matrix `M` near 1 in
size, and observes them all at its end. So its density is moderate, and few statements are without
effect on it. It has kinks and jumps, but a random point is unlikely to be near one.

The tables below are templates, in which each of these stands for a new random choice:

    $x  a number          $z  one in [-1, 1]     $p  one in [0.5, 2.5]    $u  one in [0.1, 0.9]
    $V  a vector of 3     $Z  one in [-1, 1]     $P  one in [0.5, 2.5]    $U  probabilities
    $A  a 3 x 3 matrix    $C  a covariance       $t  a test on the draws  $i  an index below 3
    $s  a, b or c         $v  v or w             $k  a constant           $n  a new name
    $B  statements        $F  statements that draw nothing, for where only some runs go

`#` is a number that is the same throughout one template, to keep its variables apart.
"""

import linecache
import random
import re
import textwrap
from typing import Any, NamedTuple

import numpy as np

HEADER = """\
import math
import numpy as np
from scipy import linalg, special, stats
from ppl import factor, model, observe, record, sample
from ppl.distributions import *
"""

MAIN = """\
@model
def main(y, sizes, shares, counts, flags, index, gaps, X):
    a = yield sample("a", Normal(0.0, 1.0))
    start = yield sample("start", Normal(np.zeros(3), 1.0))
    a, b, c = math.tanh(a), math.sin(start[0] + $k), $k
    v, w, M = np.tanh(start), y * a, X.copy()
{body}
    yield observe(Normal(a + 0.7 * b - 0.4 * c, 1.5), y[0])
    yield observe(Normal(v - 0.6 * w + 0.3 * (M @ shares), 2.0), y)
"""

DEFINITIONS = {
    "piecewise": """
def piecewise(x, edge):
    if x > edge + 0.37:
        return math.sin(x) * edge
    for j in range(1, 3):
        if j * x < -0.61:
            return x / j
    return x * x - edge
""",
    "nested": """
def nested(x, depth):
    if depth == 0:
        return x
    return math.sin(x + nested(0.7 * x, depth - 1))
""",
    "halved": """
def halved(x):
    if abs(x) < 0.23:
        return x
    return math.tanh(halved(x / 2) + 0.5 * halved(-x / 3))
""",
    "rotated": """
def rotated(x, y, angle=0.4):
    return x * math.cos(angle) - y * math.sin(angle), x * math.sin(angle) + y * math.cos(angle)
""",
    "damp": """
def damp(values, by):
    for j in range(len(values)):
        values[j] = by * values[j - 1]
""",
    "Tracker": """
class Tracker:
    def __init__(self, level, gain):
        self.level, self.gain = level, gain

    def update(self, x):
        self.level += self.gain * (x - self.level)

    @property
    def energy(self):
        return self.gain * self.level**2
""",
    "effect": """
@model
def effect(centre, seen):
    scale = yield sample("scale", LogNormal(0.0, 0.5))
    value = yield sample("value", Normal(centre, 0.5 + scale))
    yield observe(Normal(value, 1.0), seen)
    return math.tanh(value * scale)
""",
    "wander": """
def wander(name, x, steps):
    for j in range(steps):
        x = yield sample((*name, j), Normal(0.5 * x, 1.0))
    return math.sin(x)
""",
    "descend": """
def descend(name, x, depth):
    if depth == 0:
        return x
    child = yield sample((*name, depth), Normal(x, 1.0))
    return math.sin(x + (yield from descend(name, math.tanh(child), depth - 1)))
""",
}


def _lines(text):
    return [part.strip() for line in text.strip().splitlines() for part in line.split(" | ")]


def _blocks(text):
    return textwrap.dedent(text).strip().split("\n\n")


NUMBERS = _lines("""
    ($x + $x) | ($x - $x) | ($x * $z) | ($x / $p) | ($k * $x + $k) | (-$x) | ($z ** 2) | ($z ** 3)
    ($p ** $z) | (2 ** $z) | ($p ** -0.5) | (($x + $k) % 0.83) | abs($x + $k) | float($x)
    min($x, $x + $k) | max($x + $k, $x) | max($k, $x) | ($x if $t else $x) | ($x * ($t))
    math.exp($z) | math.log($p) | math.sqrt($p) | math.log1p($u) | math.expm1($z) | math.cos($x)
    math.tan($z) | math.asin($u) | math.acos($u) | math.atan2($x, $p) | math.hypot($x, $p)
    math.sinh($z) | math.cosh($z) | math.asinh($x) | math.acosh(1 + $p) | math.atanh($u)
    math.erf($x) | math.erfc($x) | math.lgamma($p) | math.gamma($p) | math.log2($p)
    math.log10($p) | math.pow($p, $z) | math.fabs($x + $k) | math.copysign($p, $x + $k)
    (0.1 * math.floor($x + $k) + $x) | np.exp($z) | np.log($p) | np.cbrt($p) | np.square($z)
    np.logaddexp($x, $x) | np.clip($x, -0.43, 0.57) | np.maximum($x, $x + $k)
    special.expit($x) | special.logit($u) | special.log_expit($x) | special.gammaln($p)
    special.digamma($p) | special.betaln($p, $p) | special.ndtr($x) | special.ndtri($u)
    special.log_ndtr($z) | special.erfinv($u) | special.xlogy($z, $p) | special.xlog1py($z, $u)
    special.i0($z) | special.gammainc(1.5, $p) | special.betainc(2.0, 1.5, $u)
    stats.norm.cdf($x, $z, $p) | stats.norm.logpdf($z, $z, $p) | Normal($z, $p).log_prob($z)
    $V.sum() | $V.mean() | np.prod($Z) | ($V + y).max() | np.min($V + y) | ($Z @ $Z) | $V[$i]
    np.std($V + y) | np.var($Z) | np.median($V + y) | np.linalg.norm($P) | special.logsumexp($V)
    np.dot($Z, y) | sum(e * $z for e in $Z) | np.trace($A) | $A[$i, $i] | (0.3 * $A.sum())
    (y @ $A @ $Z) | np.linalg.det($A) | np.linalg.slogdet($C)[1] | np.polyval($Z, $z)
    np.interp($x, np.array([-1.13, 0.07, 0.91]), $V) | $v[np.argmax($V + y)] | $v[flags == 1].sum()
    piecewise($z, $z) | nested($x, 2) | halved($z) | rotated($x, $z)[1] | Tracker($z, $u).energy
""")
VECTORS = _lines("""
    ($V + $V) | ($V - $x) | ($V * $Z) | ($z * $V) | ($V / $P) | ($x / $P) | ($Z ** 2) | ($P ** $z)
    np.exp($Z) | np.log($P) | np.sqrt($P) | np.cos($V) | np.log1p($P) | np.abs($V + y)
    special.expit($V) | special.gammaln($P) | special.erf($V) | special.softmax($V)
    np.maximum($V, y) | np.minimum($V + y, $x) | np.clip($V, -0.43, 0.57) | np.logaddexp($V, $x)
    np.where($V > y, $V, $x) | np.array([$x, $x, $k]) | np.full(3, $x) | $V[::-1] | $V[index]
    np.cumsum($Z) | np.cumprod($Z) | np.sort($V + y) | np.roll($V, 1) | np.append($V[1:], $x)
    np.concatenate([$V[:1], np.diff($V)]) | np.array([$z * e for e in $V]) | np.convolve($Z, y)[1:4]
    ($A @ $Z) | ($Z @ $A) | (X @ $Z) | $A[$i] | $A[:, $i] | $A.sum(axis=0) | $A.mean(axis=1)
    np.diag($A) | ($A + X).max(axis=1) | special.logsumexp($A, axis=0) | np.linalg.solve($C, $V)
    np.linalg.solve($A / 4 + 2 * np.eye(3), $V) | (np.linalg.cholesky($C) @ $Z)
    linalg.solve_triangular(np.linalg.cholesky($C), $V, lower=True)
    linalg.cho_solve(linalg.cho_factor($C), $V)
""")
MATRICES = _lines("""
    M.T | (M * $z) | np.tanh(M @ X) | np.sin(M @ M) | np.outer($Z, $Z) | np.sin(M + $V)
    ($Z[:, None] * M) | np.diag($Z) | np.stack([$Z, v, y]) | np.linalg.inv($C) | M[index]
    np.tanh(linalg.expm(0.3 * M)) | M.reshape(9)[::-1].reshape(3, 3)
""")
TESTS = _lines("""
    $x > $k | $x < $x + $k | $s + $k >= $s | -0.47 < $x < 0.53 | not $x > $k
    $s > $k and $x < $k | $s < $k or $x > $k | ($V > y).any() | $V.sum() > $k
""")
SCALAR_SITES = _lines("""
    Normal($z, $p) | Cauchy($z, $p) | StudentT(2 + $p, $z, $p) | Laplace($z, $p) | LogNormal($z, $p)
    HalfNormal($p) | HalfCauchy($p) | Exponential($p) | Gamma($p, $p) | InverseGamma(1 + $p, $p)
    Weibull($p, $p) | Beta($p, $p) | Uniform(-1.0, 2.0) | Uniform($z - 2, $p) | Uniform(0.0, $p)
    VonMises($z, $p) | Truncated(Normal($z, $p), low=$z) | Truncated(Normal($z, $p), high=$z)
    Truncated(Normal($z, $p), -$p, $p) | Truncated(Cauchy($z, $p), low=0.0)
    Truncated(StudentT(3.0, $z, $p), low=$z) | Truncated(Gamma(2.0, $p), high=$p)
    Truncated(Exponential($p), $u, 1 + $p) | Truncated(LogNormal($z, $p), low=$u)
    Mixture([0.3, 0.7], [Normal($z, $p), Laplace($z, $p)]) | stats.norm($z, $p)
    stats.gamma($p, scale=$p) | stats.uniform($z, $p)
""")
VECTOR_SITES = _lines("""
    Normal($Z, $p) | Normal($z, $P) | StudentT(4.0, $Z, $P) | Laplace($Z, $p) | LogNormal($Z, $p)
    HalfNormal($P) | Exponential($P) | Gamma($P, $p) | Beta($P, $P) | Uniform($Z - 2, $p)
    Truncated(Normal($Z, $p), low=$z) | Truncated(Normal($Z, 1.0), -$P, $P) | Dirichlet(0.5 + $P)
    Dirichlet(np.ones(3)) | MultivariateNormal($Z, $C) | Ordered(Normal(np.full(3, $z), $p))
    Ordered(Exponential(np.full(3, $p)))
""")
OBSERVATIONS = _lines("""
    Normal($z, $p), y[$i] | Normal($Z, $P), y | Normal($Z, $p), gaps | Normal($z, $p), gaps[$i]
    Normal($Z, $p), X | Normal($z, $p), $z | Normal(y, $p), $Z | Cauchy($Z, $p), gaps
    StudentT(1 + $p, $z, $p), y[$i] | StudentT($P, $Z, $p), y | Laplace($Z, $p), y
    LogNormal($z, $p), sizes | HalfNormal($P), sizes | HalfCauchy($p), sizes[$i]
    Exponential($P), sizes | Gamma($p, $p), sizes[$i] | Gamma($P, $p), sizes | Gamma(2.0, $p), $p
    InverseGamma($p, $P), sizes | Weibull($p, $p), sizes | Beta($p, $p), shares[$i]
    Beta($P, $p), shares | Uniform(-1 - $p, 1 + $p), y | VonMises($Z, $p), y
    Bernoulli($u), flags[$i] | Bernoulli(logits=$V), flags | Binomial(6, $u), counts
    Binomial(6, logits=$x), counts[$i] | BetaBinomial(6, $p, $p), counts | Poisson($P), counts
    Poisson(log_rate=$z), counts[$i] | NegativeBinomial($p, $u), counts[$i]
    NegativeBinomial($p, mean=$P), counts | Geometric($u), counts[$i] + 1
    Categorical($U), index[$i] | Categorical(logits=$V), index | Dirichlet($P), shares
    Multinomial(counts.sum(), $U), counts | EulerMultinomial(16, $P, 0.2), counts
    MultivariateNormal($Z, $C), y | MultivariateNormal($Z, $C), X
    Truncated(Normal($z, $p), low=-1 - $p), y | Truncated(Normal($Z, $p), -2.0, 1 + $p), y
    Truncated(Poisson($p), high=7), counts[$i] | Truncated(Weibull($p, $p), high=2 + $p), sizes
    Rounded(Normal($z, 1 + $p)), counts | Rounded(LogNormal($z, $p)), counts[$i]
    Mixture($U, [Normal($z, $p), Normal($z, 1.0), Cauchy($z, $p)]), y
    Mixture([0.4, 0.6], [Poisson(0), Poisson($p)]), counts | stats.t(4.0, $z, $p), y[$i]
""")
SITES = _blocks("""
    $s = math.tanh((yield sample($n, $D)))

    x# = yield sample($n, $D)
    $s = math.sin(x# + $x)

    $v = np.tanh((yield sample($n, $E)))

    x# = yield sample($n, $E)
    $v = np.sin(x# + $V)

    $v[$i] = math.atan((yield sample($n, $D)))

    L# = yield sample($n, LKJCholesky(3, $p))
    M = np.tanh(L# @ L#.T + M)

    M = np.tanh((yield sample($n, Normal($A, $p))))

    $s = yield from effect($z, y[$i]).prefixed($N)

    $s = yield from wander($T, $z, 2)

    $s = yield from descend($T, $z, 2)

    $s = yield record($n, $z)
""")
SIMPLE = _blocks("""
    $s = $z

    $s = $z

    $s = 0.5 * ($s + $z)

    $s *= $z

    $s /= 0.5 + $p

    a, b = b, a

    a, b, c = b, c, $z

    v, w = w, v

    $v = $Z

    $v = $Z

    M = np.tanh($A)

    $v[$i] = $z

    $v[$i] += 0.3 * $z

    $v[$i] *= $z

    $v *= $Z

    $v += 0.2 * $Z

    $v[1:] = $v[:-1]

    $v[:2] = $Z[1:]

    $v[::2] = $z

    $v[index] = $Z

    $v[$V > y] = $z

    v[0], v[$i] = v[$i], v[0]

    M[$i, $i] = $z

    M[$i] = $Z

    M[:, $i] *= $z

    a, b, c = $Z

    b, c = rotated($z, $z, angle=$x)

    damp($v, $z)

    view# = $v[1:]
    view#[0] = $z

    for j# in range(3):
        $v[index[j#]] += 0.2 * math.sin($x + y[j#])

    for j# in range(1, 3):
        v[j#] = math.sin(v[j# - 1] * $x + v[j#])

    for j# in range(3):
        for k# in range(j# + 1):
            M[j#, k#] = math.tanh(M[k#, j#] + $v[k#] * $s)

    items# = [$z]
    for j# in range(3):
        items#.append(math.sin(items#[-1] + $x))
    $s = sum(items#) / len(items#)

    items# = [$z]
    for e# in $V:
        if e# > $k:
            items#.append(e# * $z)
    $s = math.tanh(items#.pop() + 0.5 * sum(items#))

    table# = {"p": $z, "q": $z}
    table#["p"] *= table#["q"] + $z
    $s = math.sin(sum(table#.values()))

    table# = {}
    for j# in range(3):
        table#[index[j#]] = table#.get(index[j#], 0.0) + $v[j#] * $z
    $s = math.tanh(table#[index[0]])

    tracker# = Tracker($z, $u)
    for e# in $Z:
        tracker#.update(e# * $z)
    $s = tracker#.level - tracker#.energy

    f# = lambda e, gain=$z: math.sin(gain * e + $k)
    $s = f#(f#($x))

    x# = $p
    root# = 1.0
    while abs(root# * root# - x#) > 1e-13:
        root# = 0.5 * (root# + x# / root#)
    $s = root# - 1
""")
SCORES = _blocks("""
    yield observe($O)

    yield observe($O)

    yield observe($O, step=False)

    yield factor(-0.5 * $z ** 2 + $z)
""")
COMPOUND = _blocks("""
    if $t:
        $F

    if $t:
        $F
    else:
        $F

    if $t:
        $s = $z
    elif $t:
        $F
    else:
        $v = $Z

    if flags[$i]:
        $B

    for i# in range(3):
        $B

    for i#, e# in enumerate(y):
        $s = math.sin($s + e#)
        $B

    for i# in range(2, -1, -1):
        $B
        a, b = b, math.sin(a + b)

    for i# in range(3):
        if $t:
            continue
        $F

    for i# in range(3):
        $F
        if $t:
            break
        $s = $z

    i# = 0
    while i# < 3 and ($t):
        $F
        i# += 1

    i# = -1
    while True:
        i# += 1
        if i# == 3 or ($t):
            break
        if $t:
            continue
        $F

    total# = $u
    while total# < 1.93:
        total# += $p
        $F
    $s = math.sin(total#)
""")


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.count = 0

    def pick(self, *options):
        return self.random.choice(options)

    def fill(self, template, depth, counters):
        """Expands the expressions in a line, with calls nested at most `depth` deep."""
        return re.sub(r"\$(\w)", lambda found: self.expand(found[1], depth, counters), template)

    def expand(self, kind, depth, counters):
        if kind == "k":
            # Many digits, so that no two sums of constants tie in a comparison.
            return f"({self.random.uniform(-0.7, 0.7):.5f})"
        if kind in "nNT":
            return self.name(kind, counters)
        if kind in (tables := {"x": NUMBERS, "V": VECTORS, "A": MATRICES, "t": TESTS}):
            if depth > 0 and self.random.random() < 0.6:
                return self.fill(self.pick(*tables[kind]), depth - 1, counters)
            depth = 0
        options = {
            "x": ["a", "b", "c", "a", "b", "v[$i]", "w[$i]", "M[1, $i]"],
            "z": ["math.tanh($x)", "math.sin($x)", "np.tanh($x)"],
            "p": ["(1.5 + $z)", "(0.5 + special.expit($x))", "math.exp(0.6 * $z)", "1.3"],
            "u": ["(0.5 + 0.4 * $z)"],
            "V": ["v", "w"],
            "Z": ["np.tanh($V)", "np.sin($V)"],
            "P": ["(1.5 + $Z)", "np.exp(0.6 * $Z)"],
            "U": ["special.softmax($Z)"],
            "A": ["M"],
            "C": ["(np.eye(3) + 0.3 * M @ M.T)", "(np.diag($P) + 0.3 * np.outer(v, v))"],
            "t": ["$s > $k", "$s + $k < $s"],
            "i": ["0", "1", "2", "-1", "index[1]", *counters, *(f"index[{i}]" for i in counters)],
            "s": ["a", "b", "c"],
            "v": ["v", "w"],
            "D": SCALAR_SITES,
            "E": VECTOR_SITES,
            "O": OBSERVATIONS,
        }
        return self.fill(self.pick(*options[kind]), depth, counters)

    def name(self, kind, counters):
        """A site's name (n), the same as a tuple (T), or a prefix (N)."""
        self.count += 1
        base = f'"s{self.count}"'
        if kind == "N" or (kind == "n" and not counters):
            return base
        return f"({', '.join([base, *counters])},)"

    def statement(self, tables, nesting, counters, may_draw):
        template = self.pick(*self.pick(*tables))
        if counters and "$N" in template:  # A prefix cannot hold a counter.
            template = SITES[0]
        self.count += 1
        template = template.replace("#", str(self.count))
        counters = counters + re.findall(r"^(?:for )?(i\d+)\b", template)
        lines = []
        for line in template.splitlines():
            if line.endswith(("$B", "$F")):
                inner = self.block(nesting - 1, counters, may_draw and line.endswith("$B"))
                lines += [line[:-2] + text for text in inner]
            else:
                lines.append(self.fill(line, self.pick(0, 1, 1, 1, 1, 2), counters))
        return lines

    def block(self, nesting, counters, may_draw):
        tables = [SIMPLE] * 3 + [SCORES] + [SITES] * (2 * may_draw) + [COMPOUND] * (2 * nesting)
        count = self.pick(1, 1, 1, 2)
        return [
            x for _ in range(count) for x in self.statement(tables, nesting, counters, may_draw)
        ]

    def source(self):
        kinds = [SITES, SIMPLE, COMPOUND, SCORES]
        self.random.shuffle(kinds)
        lines = [line for kind in kinds for line in self.statement([kind], 2, [], True)]
        main = self.fill(MAIN, 0, []).format(body=textwrap.indent("\n".join(lines), "    "))
        used = [text for name, text in DEFINITIONS.items() if f"{name}(" in main]
        return "\n".join([HEADER, *used, "", main])


def random_data(seed):
    """Three of each kind of value. `index` repeats one, and one of `gaps` is missing."""
    rng = np.random.default_rng(seed)
    return {
        "y": rng.uniform(-1, 1, 3),
        "sizes": rng.uniform(0.3, 2, 3),
        "shares": rng.dirichlet(np.full(3, 8.0)),
        "counts": rng.integers(0, 5, 3),
        "flags": rng.permutation([0, 1, 1]),
        "index": rng.permutation(3)[rng.permutation([0, 0, 1])],
        "gaps": rng.permutation([*rng.uniform(-1, 1, 2), np.nan]),
        "X": rng.uniform(-1, 1, (3, 3)),
    }


class RandomModel(NamedTuple):
    model: Any
    source: str


def random_model(seed):
    """A model with its data, and its source. One that observes `gaps` warns of missing values."""
    source, file = Writer(seed).source(), f"<random model {seed}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    namespace = {"__name__": f"random_model_{seed}"}
    exec(compile(source, file, "exec"), namespace)
    return RandomModel(namespace["main"](**random_data(seed)), source)
