"""The compiled forms of library functions, against the functions themselves."""

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, stats

from ppl import SMC, model, observe, record, sample
from ppl.distributions import Normal
from tests.compiler.agreement import (
    assert_agree,
    assert_agree_natively,
    assert_same,
    calls_into_python,
)
from tests.compiler.formulas import assert_like_python, assert_raises_like_python
from tests.speed import slow, slow_if

SNIPPETS = {
    "common": [
        "np.diff(v)",
        "np.searchsorted(GRID, x)",
        "np.interp(x, GRID, GRID**2)",
        "np.linalg.slogdet(S)[1]",
        "A.sum(axis=1, keepdims=True)",
        "np.tile(v, 2)",
    ],
    "common, of changing length": [
        "np.append(v[v > 0], x), np.array([A[j] for j in range(i + 1)]).mean(axis=0)",
    ],
    "elementwise": [
        "np.fmax(odd, odd[::-1]), np.fmin(odd, odd[::-1])",
        "np.radians(k), np.degrees(odd), np.exp2(odd), np.cbrt(odd), np.heaviside(odd, 0.5)",
        "np.nan_to_num(odd) / 1e300, np.nan_to_num(odd, nan=1, posinf=x, neginf=-2)",
        "np.nan_to_num(k)",
        "np.isclose(odd, odd[::-1]), np.isclose(v, x, 0.3, atol=0.2)",
        "np.allclose(v, x, atol=2), np.array_equal(k[:1], [i]), np.array_equal(v, A[:, 0])",
        "np.isin(k, [0, i])",
        "special.comb(k + 2, i), special.comb(odd, 1)",
        "special.factorial(k), special.factorial(odd)",
    ],
    "math": [
        "math.radians(x), math.degrees(i)",
        "math.isclose(odd[0], odd[1]), math.isclose(x, v[0], rel_tol=0.5, abs_tol=0.1)",
        "math.dist(v, k), math.dist((x, 1), (0, i)), 1e200 * math.dist(v * 1e-200, 0 * v)",
        "math.dist(odd, v)",
        "math.fsum([1e100, x, -1e100]), math.fsum(abs(odd)), math.fsum(t * t for t in v)",
        "math.comb(k[0] + 3, i), math.comb(64 + i, 33) % 1009, math.factorial(10 * i) % 1009",
        "math.gcd(6 * k[0], 4 * k[1])",
    ],
    "reductions": [
        "T.sum(1)",
        "np.max(T, (0, -1))",
        "np.mean(T, axis=(2, 0), keepdims=True)",
        "np.prod(k, keepdims=True)",
        "np.any(A > 1, keepdims=True)",
        "A.std(0, ddof=1), np.ptp(A, 0)",
        "np.count_nonzero(A > 0, axis=1), A.argmax(1)",
        "np.nansum(odd), np.nanmean(odd[:2]), np.nanmax(odd[:2]), np.nanmin(odd)",
        "np.average(k), np.average(k, weights=v)",
        "np.average(A, 1, v)",
        "v[:i].max(initial=0), np.min(k[:i], initial=1.5), np.max(A[:i], 0, initial=x)",
        "np.average(A, axis=0, weights=DATA)",
    ],
    "running": [
        "A.cumsum(0), np.cumprod(A, axis=-1), special.softmax(A, 0), special.log_softmax(A, 1)",
        "np.cumsum(A > 0)",
        "special.log_softmax(odd), special.softmax(odd), np.maximum.accumulate(odd)",
        "special.logsumexp(A, 1, keepdims=True)",
        "special.logsumexp(odd), special.logsumexp(v, b=abs(k)), np.logaddexp.reduce(v)",
        "np.subtract.outer(k, k[:2])",
    ],
    "sorting": [
        "np.sort(odd)",
        "np.sort(T, None)",
        "np.sort(A, axis=0)",
        "w = k.copy(); w.sort(); w",
        "np.argsort(A)",
        "odd.argsort(kind='stable'), np.argsort(k, stable=True)",
        "np.median(odd), np.median(k[:3]), np.quantile(odd, 0.4), np.percentile(A, 90)",
        "np.median(A, axis=0)",
        "np.quantile(k, [0.0, 0.25, 1.0])",
    ],
    "searching": [
        "np.searchsorted(GRID, odd), GRID.searchsorted(k, side='right')",
        "np.searchsorted(np.sort(odd), ODD), np.searchsorted(np.sort(odd), ODD, 'right')",
        "np.searchsorted(v, x), np.searchsorted(GRID[:i], x), np.digitize(x, [0, 1])",
        "np.digitize(odd, GRID), np.digitize(odd, GRID, True), np.digitize(odd, GRID[::-1])",
        "bisect.bisect(GRID, k[0]), bisect.bisect_left([-1, 0, 0, 1], k[0]), bisect.bisect(v, x)",
        "np.interp(ODD, GRID, T[:2, :3, 0].flatten()), np.interp(ODD, np.sort(k), odd, 7, x)",
        "np.interp(odd, [0], [x], -1, 1), np.interp(k, GRID[: i + 1], v[: i + 1])",
    ],
    "picking": [
        "A.take(k), np.take(A, i, 0), np.roll(v, k[0]), np.delete(GRID[:5], k[0])",
        "np.take(A, k, axis=1), np.roll(A, i, 1), np.roll(A, (1, 2), (0, 1)), np.roll(A, 1)",
        "np.delete(A, i, 0), np.delete(A, [1], 0), np.tile(v, (2, 1)), v[None].repeat(2, 0)",
        "np.repeat(k, [1, 0, 2, 1])",
        "np.repeat(x, 3), np.tile(x, 3), np.bincount(abs(k) % 3, v, 3), A[:, :1].squeeze()",
        "np.pad(k, 1), np.pad(k, (2, 0), 'edge'), np.pad(k, 1, constant_values=i)",
        "np.pad(A, 1, mode='wrap')",
        "np.bincount(k + 3, minlength=6)",
        "A[:1, :1].item(), k[:1].item() / 2, A.tolist()[1][2]",
        "np.full_like(k, 3 * x)",
    ],
    "joining": [
        "np.concatenate([A, DATA], axis=-1)",
        "np.concatenate((k, A > 0), None)",
        "np.append(A, [x, i])",
        "np.stack([v, k], axis=1), np.column_stack((v, k)), np.vstack([v, k]).T",
        "np.hstack([x, k, [1, 2]])",
        "np.hstack([A, S])",
        "np.vstack([A, v])",
        "np.column_stack([S, v[:3]])",
        "np.atleast_2d(x)",
    ],
    "views": [
        "np.flip(A), np.flip(A, 1), np.flipud(A), np.fliplr(A)",
        "T.transpose(1, 0, 2), np.transpose(T, axes=(1, 2, 0)), np.moveaxis(T, 0, -1)",
        "np.swapaxes(T, 0, 2)",
        "np.expand_dims(v, 1)",
        "w = A.copy(); np.flip(w, 0)[0] = x; w.transpose()[1] = 0; w",
        "w = np.array(A, copy=True); w[0] = 1; w, A",
        "w = A.flatten(); w[0] = 1; w, A.T.flatten()",
        "w = np.zeros((3, 4)); w.fill(x); np.fill_diagonal(w, v[:3]); w",
    ],
    "series": [
        "np.diff(A, 2), np.diff(A[:, :3], axis=1)",
        "np.diff(k, prepend=0), np.diff(k, append=[i])",
        "np.diff(v > 0)",
        "np.diff(A, axis=0, prepend=x)",
        "np.gradient(k), np.gradient(odd, 0.5), np.linspace(x, i, 4), np.linspace(0, x, 4, False)",
        "np.linspace(x, 2, 1)",
        "np.trapezoid(v), np.trapezoid(k, v), np.trapezoid(odd, dx=x), np.polyval(v, x)",
        "np.convolve(k, [1, 2])",
        "np.convolve(v, GRID, 'same'), np.convolve(GRID, v[:3], mode='same')",
        "np.convolve(v, GRID, 'valid')",
        "np.polyval([2, i, 1], k)",
        "np.polyval(v, odd)",
    ],
    "matrices": [
        "np.trace(A), S.trace(), np.linalg.norm(v, 1), np.linalg.norm(odd, inf)",
        "np.linalg.norm(A, 2, 1, True), np.linalg.norm(A, axis=1), np.linalg.norm(A, 'fro')",
        "np.diag(k, -1), np.diag(k, 1)",
        "np.diag(A, 1), A.diagonal(), np.cross(v[:3], k[:3])",
        "np.tril(A), np.triu(A, 1), np.outer(S[0], A[:2, :2])",
        "np.kron(A, [[1, 2], [0, i]])",
    ],
    "linear algebra": [
        "np.linalg.solve(S, A)",
        "np.linalg.inv(S), np.linalg.cholesky(A @ A.T), np.linalg.matrix_power(S, 2 * k[0])",
        "np.linalg.matrix_power(k.reshape(2, 2), 3 * i)",
        "np.linalg.det(S), np.linalg.det(k.reshape(2, 2)), np.linalg.slogdet(S).sign",
        "np.linalg.slogdet(S * (k[:3] != 0))",
    ],
    "scipy.stats": [
        "normal = stats.multivariate_normal; normal.pdf(A, v, 2.0), normal.logpdf(v, k, 1 + v**2)",
        "normal.logpdf(v[:3], cov=A @ A.T + np.tril(S) / 1e4)",
        "FROZEN.logpdf(S), FROZEN.pdf(v[:3])",
        "p = special.softmax(v); stats.dirichlet.logpdf(p, k + 4), stats.dirichlet.pdf(p, alpha=p)",
        "stats.multinomial.logpmf([i, 2 - i, 0, 1], 3, p), stats.multinomial.pmf(k, n=i, p=p)",
    ],
    "frozen vectors": [
        "P = A @ A.T; frozen = stats.multivariate_normal(k[:3], P); P[:] = 0; frozen.logpdf(S)",
        "stats.multivariate_normal(mean=v, cov=2).pdf(k), stats.multinomial(i, [1, 0]).pmf([1, 0])",
        "p = special.softmax(v); stats.dirichlet(k + 4).logpdf(p), stats.dirichlet([1] * 4).pdf(p)",
        "stats.multinomial(3, p).logpmf([i, 2 - i, 0, 1])",
    ],
    "scipy.linalg": [
        "P = A @ A.T + np.triu(S, 1) / 99; scipy.linalg.cholesky(P), scipy.linalg.cho_factor(P)[0]",
        "scipy.linalg.cho_solve(scipy.linalg.cho_factor(P), A)",
        "scipy.linalg.cho_solve(scipy.linalg.cho_factor(P, lower=True), k[:3])",
        "scipy.linalg.solve_triangular(S, A), scipy.linalg.solve_triangular(S, A, lower=True)",
        "scipy.linalg.solve_triangular(S, v[:3], 'T', unit_diagonal=True)",
        "scipy.linalg.solve(S, S.T), scipy.linalg.inv(S) * scipy.linalg.det(S)",
    ],
    "expm": [
        "expm = scipy.linalg.expm; expm(S * 10.0 ** (k[0] - 1)), expm(k.reshape(2, 2))",
        "Q = np.exp(3 * S); expm(Q - np.diag(Q.sum(1))), expm([[x, 1e9], [0, -1]]), expm([[x]])",
    ],
    "inserting": [
        "np.insert(v, k[0], x), np.insert(k, i, [3 * x, 7]), np.insert(A, i, v, 0)",
        "np.insert(A, -1, x, axis=1), np.insert(A, i, S[:2], 1), np.insert(A, 12, x)",
        "np.pad(A, ((1, 0), (0, 2))), np.pad(A, (1, 2), constant_values=x)",
        "w = v.tolist(); w.append(x); w",
    ],
    # From here on, lengths differ between particles, and some are 0.
    "changing joins": [
        "w = v[v > 0]; np.concatenate([w, k]), np.append(w, 0), np.insert(w, len(w) // 2, x)",
        "M = A[:i]; np.vstack([M, v]), np.append(M, [k], axis=0), np.stack([w, w], 1)",
        "np.diff(w, prepend=0), np.array(w.tolist()), len(M.tolist())",
    ],
    "changing picks": [
        "w = v[v > 0]; np.delete(w, w > 1), np.delete(v, k[:i]), np.delete(v, slice(i))",
        "np.repeat(w, 2), np.repeat(v, abs(k)), A.repeat(i, axis=1), np.tile(w, i)",
        "np.tile(v, (i, 2)), np.pad(w, (0, 4 - len(w))), np.argwhere(A > 1)",
    ],
    "changing shapes": [
        "w = v[v > 0]; w.reshape(-1, 1), A[:i].ravel(), A.reshape(i + 1, -1), A[:i].T.reshape(-1)",
        "np.eye(i), np.eye(2, i + 1, k[0], int), np.identity(i), np.linalg.inv(np.diag(w))",
        "np.arange(x, 1, 0.3), np.arange(2, x, -0.5), np.arange(3 * x)",
    ],
    "changing counts": [
        "n = k[k > -2] + 1; np.unique(n), np.unique(odd), np.unique(A > 1), np.argsort(v[:i])",
        "u, first, back, count = np.unique(odd, True, True, True); u, first, back, count",
        "np.unique(n, return_counts=True)[1], np.bincount(n), np.bincount(n, minlength=2)",
        "np.bincount(k + 3, v, minlength=i), np.bincount(CODES.astype(int), v, 2)",
    ],
    "lists of arrays": [
        "L = [A[j] for j in range(i)]; np.array(L).sum(axis=0), np.cumsum(L, 0), np.shape(L)[0]",
        "L.append(v); np.array(L).mean(axis=0), np.std(L, 0), np.max(L, axis=1), np.array(L) @ v",
        "np.vstack(L), np.stack(L, axis=1), np.column_stack(L), np.hstack(L), np.diff(L, axis=0)",
    ],
    "ragged lists": [
        "R = [k[:j] for j in range(i + 1)]; np.concatenate(R), np.vstack(A[: i + 1])",
        "R.append(GRID if x > 0 else k); np.concatenate(R) / 2, np.hstack([*R, i]) / 2",
    ],
    "lists of numbers": [
        "Z = [t for t in v if t > 0]; np.cumsum(Z), np.argsort(Z), np.append(Z, x), np.unique(Z)",
        "special.logsumexp(Z), special.softmax([*Z, x]), np.dot(Z, Z), np.diff(Z), np.median(Z)",
    ],
}


@pytest.mark.parametrize("group", SNIPPETS)
@slow_if(lambda group: not group.startswith("common"))
def test_a_form_gives_what_its_function_does(group, tmp_path):
    assert_like_python(SNIPPETS[group], tmp_path)


@pytest.mark.parametrize(
    ("snippet", "error"),
    [
        ("np.linalg.solve(S * (k[:3] != 0), A)", np.linalg.LinAlgError),
        ("np.linalg.cholesky(S)", np.linalg.LinAlgError),
        ("scipy.linalg.solve_triangular(np.diag(k), v)", np.linalg.LinAlgError),
        ("scipy.linalg.solve_triangular(np.eye(4), odd)", ValueError),
        ("stats.multivariate_normal.pdf(v[:2], k[:2], [1e-11, 1 + i])", np.linalg.LinAlgError),
        ("np.take(v, 2 * k)", IndexError),
        ("np.bincount(k, minlength=3)", ValueError),
        ("np.bincount(abs(k), minlength=i - 1)", ValueError),
        ("np.insert(v, 2 * k[0], x)", IndexError),
        ("np.insert(k, i, [nan if x > 0 else x])", ValueError),
        ("np.arange(0.5, 3, i)", ZeroDivisionError),
        ("np.delete(v, 2 * k)", IndexError),
        ("np.delete(v, v[:3] > 0)", ValueError),
        ("np.repeat(v, k)", ValueError),
        ("np.tile(v, k[0])", ValueError),
        ("np.pad(v, k[0])", ValueError),
        ("v.reshape(i + 1, -1)", ValueError),
        ("np.concatenate([v for _ in range(i)])", ValueError),
        ("np.stack([v[: j + 1] for j in range(i + 1)])", ValueError),
        ("np.digitize(x, v)", ValueError),
        ("np.interp(x, GRID, v)", ValueError),
        ("np.vstack([A, S[:, :1]])", ValueError),
        ("np.average(v, weights=k)", ZeroDivisionError),
        ("np.sum(A, 2)", np.exceptions.AxisError),
        ("math.comb(k[0], 1)", ValueError),
        ("math.fsum([odd[0], -odd[0]])", ValueError),
    ],
)
@slow
def test_a_form_raises_what_its_function_does(snippet, error, tmp_path):
    assert_raises_like_python(snippet, error, tmp_path)


@model
def ordered(count):
    v = yield sample("v", Normal(np.zeros(count), 1))
    return np.sort(v), np.argsort(v), np.median(v)


@slow
def test_sorting_takes_any_length():
    for count in *range(1, 20), 31, 32, 33, 100:
        assert_agree_natively(ordered(count), 20)


@model
def rarely(function, is_late):
    """Late enough, a case is first met in the run, and not in the compiler's trial."""
    total = 0.0
    for t in range(6):
        u = yield sample(("u", t), Normal(np.zeros(3), 1))
        total += function(u, t == 4 and u[0] > (2.2 if is_late else 0))
        yield observe(Normal(total, 5), 1.0)
    return total


def beyond_minlength(u, is_met):
    return len(np.bincount((u > 0) + 3 * is_met, minlength=2))


def ties(u, is_met):
    return np.argsort(u * (not is_met))[0]


def infinite_rates(u, is_met):
    return linalg.expm(np.diag([-np.inf if is_met else u[0], u[1]]))[0, 0]


def improper(u, is_met):
    return stats.multinomial.pmf([1, 1], 2, [0.5, 0.25 if is_met else 0.5])


@pytest.mark.parametrize("is_late", [False, True])
@pytest.mark.parametrize(
    ("function", "calls"), [(beyond_minlength, 0), (ties, 1), (infinite_rates, 1), (improper, 1)]
)
@pytest.mark.filterwarnings("ignore:Some rows of `p`")
@slow
def test_a_rare_case_stays_compiled(function, calls, is_late):
    assert_agree(m := rarely(function, is_late), 300)
    assert len(calls_into_python(m)) == calls


@slow
def test_a_count_beyond_minlength_needs_no_history():
    m = rarely(beyond_minlength, True)
    tasks, compiled = (
        SMC(m, particles=300, seed=0, engine=engine, history=False).run()
        for engine in ("tasks", "compiled")
    )
    assert_same(tasks.increments, compiled.increments)


@model
def frozen_vectors():
    u = yield sample("u", Normal(np.zeros(2), 1))
    normal, shares = stats.multivariate_normal(u, 1 + u**2), stats.dirichlet(1 + u**2)
    z, p = (yield sample("z", normal)), (yield sample("p", shares))
    yield observe(stats.multinomial(3, p), [1, 2])
    return normal.entropy() + normal.cov[0, 0] + normal.logpdf(z) + shares.mean()[0]


@slow
def test_python_can_use_what_compiled_code_froze():
    assert_agree(frozen_vectors(), 10)


YEARS = pd.DataFrame(
    {"at": [-1.0, 0.0, 0.5, 2.0], "size": [3.0, 1.0, 4.0, 2.0], "group": [1, 0, 2, 1]},
    index=[2003, 2001, 2002, 2004],
)


@model
def from_columns(given):
    at, size, group = [
        (YEARS if given is None else given)[name] for name in ("at", "size", "group")
    ]
    v = yield sample("v", Normal(np.zeros(4), 1))
    yield record("found", np.searchsorted(at, v) + np.digitize(v, at) + np.interp(v, at, size))
    yield record("joined", np.column_stack([np.hstack([v, at]), np.vstack([v, size]).ravel()]))
    yield record("sums", np.convolve(size, v)[:3] + np.diff(size * v) + np.bincount(group, v, 3))
    yield record("picked", v[group] + np.polyval(size, v) + np.polyval(v, size))
    if given is not None:
        yield record("named", np.interp(v, xp=at, fp=size * v) + np.average(v, weights=size))
        yield record("counted", np.bincount(group, weights=size * v, minlength=3))
        yield record("ordered", np.median(size * v) + np.sort(size * v)[0] + np.tile(at * v, 2))


@pytest.mark.parametrize("given", [None, YEARS], ids=["global", "argument"])
@slow
def test_forms_take_a_series_by_position(given):
    assert_agree_natively(from_columns(given))
