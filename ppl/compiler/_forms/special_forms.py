"""The functions of `scipy.special` that are more than a call of its C code."""

import math
from typing import Any

import numpy as np
from scipy import special

from ppl.compiler._forms.elementwise_forms import real
from ppl.compiler._forms.loops import along, total
from ppl.compiler._library.array_calls import array_form
from ppl.numerics import each, fixed, reduce


@array_form(special.expit)
def _expit(a: Any) -> Any:
    return each(lambda x: 1.0 / (1.0 + np.exp(-float(x))), a)


@array_form(special.comb)
def _comb(N: Any, k: Any) -> Any:
    return each(lambda n, j: special.binom(n, j) if 0 <= j <= n else np.float64(0), N, k)


@array_form(special.factorial)
def _factorial(n: Any) -> Any:
    return each(lambda k: np.float64(0) if k < 0 else special.gamma(k + 1), real(n))


def _finite_top(a: Any) -> Any:
    top = reduce(np.maximum, np.float64(-math.inf), a)
    return np.float64(top if abs(top) < math.inf else 0.0)


@array_form(special.logsumexp)
def _logsumexp(a: Any, axis: Any = None, b: Any = None, keepdims: Any = False) -> Any:
    def whole(v: Any) -> Any:
        shift = _finite_top(v)
        return shift + np.log(total(lambda x: math.exp(x - shift), v))

    if b is not None:
        if np.any(np.less(b, 0)):
            raise ValueError
        a = each(lambda x, w: x + np.log(float(w)) if w else np.float64(-math.inf), a, b)
    return along(whole, np.atleast_1d(a) if fixed(keepdims) else a, axis, keepdims)


@array_form(special.softmax)
def _softmax(x: Any, axis: Any = None) -> Any:
    keeps = axis is not None
    shares = each(lambda item, top: math.exp(item - top), x, np.max(x, axis, keepdims=keeps))
    return shares / np.sum(shares, axis, keepdims=keeps)


@array_form(special.log_softmax)
def _log_softmax(x: Any, axis: Any = None) -> Any:
    keeps = axis is not None
    if np.size(x) == 0:
        raise ValueError
    shifted = np.subtract(x, along(_finite_top, x, axis, keeps))
    return shifted - along(lambda v: np.log(total(math.exp, v)), shifted, axis, keeps)
