"""Value and gradient of `ConditionalIsing`, beside hand-written NumPy and JAX.

`ppl` gets a new frame and new covariates in each call, and checks them. The peers are timed on
frames whose sparse structure they have prepared beforehand.
"""

import collections
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from timing import best_times, print_heading, report

from ppl.ising import ConditionalIsing, Graph

# Enough that a turn is not dominated by the threads and the cache that the last one left behind.
CALLS = 100


def active_half_edges(graph: Graph, y: Any) -> tuple[Any, Any]:
    """For each edge that leaves a 1: the node that it enters, and its number."""
    edge, side = np.nonzero(y[graph.edges])
    target = graph.edges[edge, 1 - side]
    order = np.argsort(target, kind="stable")
    return target[order], edge[order]


def with_numpy(graph: Graph, parts: Any, x: Any, y: Any) -> Callable[[], float]:
    size = graph.n_nodes
    node_rows = np.vstack([parts[0], parts[1].T, parts[2].reshape(size, -1).T]).copy(order="C")
    edge_rows = np.vstack([parts[3], parts[4].T]).copy(order="C")
    edge_features = np.append(1.0, x)
    node_features = np.append(edge_features, np.outer(x, x) / 2)
    target, edge = active_half_edges(graph, y)
    to_nodes = scipy.sparse.csr_array(
        (np.ones(len(edge)), (target, edge)), (size, len(graph.edges))
    )
    to_edges, ones = to_nodes.T.tocsr(), y.astype(float)
    node_gradient, edge_gradient = np.empty_like(node_rows), np.empty_like(edge_rows)

    def call() -> float:
        eta = node_features @ node_rows + to_nodes @ (edge_features @ edge_rows)
        small = np.exp(-np.abs(eta))
        residual = ones - np.where(eta > 0, 1.0, small) / (1 + small)
        np.multiply(node_features[:, None], residual, out=node_gradient)
        np.multiply(edge_features[:, None], to_edges @ residual, out=edge_gradient)
        return float(ones @ eta - np.maximum(eta, 0).sum() - np.log1p(small).sum())

    return call


@jax.custom_vjp
def score(eta: Any, y: Any) -> Any:
    return score_forward(eta, y)[0]


def score_forward(eta: Any, y: Any) -> Any:
    small = jnp.exp(-jnp.abs(eta))
    residual = y - jnp.where(eta > 0, 1.0, small) / (1 + small)
    return jnp.sum(y * eta - jnp.maximum(eta, 0) - jnp.log1p(small)), residual


score.defvjp(score_forward, lambda residual, seed: (seed * residual, None))


def with_jax(graph: Graph, parts: Any, x: Any, y: Any) -> Callable[[], float]:
    def log_pl(parts: Any, x: Any, y: Any, target: Any, edge: Any) -> Any:
        field = (
            parts[0] + parts[1] @ x + parts[2].reshape(len(y), -1) @ (jnp.outer(x, x).ravel() / 2)
        )
        couplings = parts[3][edge] + parts[4][edge] @ x
        return score(field.at[target].add(couplings, mode="promise_in_bounds"), y)

    compiled = jax.jit(jax.value_and_grad(log_pl))
    inputs = jax.device_put((tuple(parts), x, y.astype(float), *active_half_edges(graph, y)))
    return lambda: float(jax.block_until_ready(compiled(*inputs))[0])


def with_batched_jax(graph: Graph, parts: Any, x: Any, y: Any) -> Callable[[], float]:
    """Node-major, and on the active edges alone."""
    (frames, size), hits = y.shape, y.T[graph.edges[:, ::-1]]
    edge, side, frame = np.nonzero(hits)
    target = graph.edges[edge, side] * frames + frame
    order = np.argsort(target, kind="stable")

    def log_pl(parts: Any, x: Any, y: Any, target: Any, edge: Any, edge_x: Any) -> Any:
        squares = (x[:, None] * x[None] / 2).reshape(-1, frames)
        fields = parts[0][:, None] + parts[1] @ x + parts[2].reshape(size, -1) @ squares
        couplings = parts[3][edge] + jnp.sum(parts[4][edge] * edge_x, axis=1)
        return score(fields.ravel().at[target].add(couplings, mode="promise_in_bounds"), y)

    compiled = jax.jit(jax.value_and_grad(log_pl))
    active = target[order], edge[order], x[frame[order]]
    inputs = jax.device_put((tuple(parts), x.T, y.T.astype(float).ravel(), *active))
    return lambda: float(jax.block_until_ready(compiled(*inputs))[0])


def timed(calls: dict[str, Any], repeats: int, rounds: int) -> dict[str, float]:
    def repeated(call: Callable[[], object]) -> Callable[[], object]:
        return lambda: collections.deque((call() for _ in range(repeats)), maxlen=0)

    best = best_times({name: repeated(call) for name, call in calls.items()}, rounds)
    for name, seconds in best.items():
        report(name, 1e3 * seconds / repeats, "ms")
    return best


class Detector:
    def __init__(self, rows: int, cols: int, events: int, hit_rate: float) -> None:
        rng, self.graph = np.random.default_rng(0), Graph.grid(rows, cols)
        self.field, self.alone = (ConditionalIsing(self.graph, 4, threads=n) for n in (None, 1))
        self.theta = 0.1 * rng.standard_normal(self.field.size)
        self.gradient, self.parts = np.empty_like(self.theta), self.field.unpack(self.theta)
        self.y, self.x = rng.random((events, rows * cols)) < hit_rate, rng.normal(size=(events, 4))
        self.stream = itertools.cycle(zip(self.y, self.x, strict=True))

    def call(self, y: Any, x: Any, threads: int | None = None) -> float:
        field = self.alone if threads == 1 else self.field
        return field.value_and_grad(self.theta, y, x, out=self.gradient)[0]

    def peer(self, make: Any, frames: Any) -> Callable[[], float]:
        call = make(self.graph, self.parts, self.x[frames], self.y[frames])
        np.testing.assert_allclose(call(), self.call(self.y[frames], self.x[frames]), rtol=1e-10)
        return call

    def copy(self) -> None:
        np.copyto(self.gradient, self.theta)


def one_frame(hit_rate: float) -> None:
    print(f" One frame of 1000 x 10, {hit_rate:.1%} hits")
    d = Detector(1000, 10, CALLS, hit_rate)
    peers = {"NumPy": d.peer(with_numpy, 0), "JAX": d.peer(with_jax, 0)}
    best = timed(peers | {"ppl": lambda: d.call(*next(d.stream)), "copy": d.copy}, CALLS, 20)
    for name in peers:
        report(f"speed over {name}", best[name] / best["ppl"], "times", at_least=2.5)
    report("cost in copies of theta", best["ppl"] / best["copy"], "copies")


def large_frame(hit_rate: float) -> None:
    print(f" One frame of 1000 x 100, {hit_rate:.1%} hits")
    d = Detector(1000, 100, 10, hit_rate)
    calls = {
        "ppl": lambda: d.call(*next(d.stream)),
        "ppl, 1 thread": lambda: d.call(*next(d.stream), threads=1),
        "copy": d.copy,
    }
    best = timed(calls, 10, 20)
    report("cost in copies of theta", best["ppl"] / best["copy"], "copies", at_most=1.5)


def batch(hit_rate: float) -> None:
    print(f" 256 frames of 1000 x 10, {hit_rate:.1%} hits")
    d = Detector(1000, 10, 256, hit_rate)
    sparse = scipy.sparse.csr_array(d.y)
    calls = {
        "JAX": d.peer(with_batched_jax, slice(None)),
        "ppl": lambda: d.call(d.y, d.x),
        "ppl, 1 thread": lambda: d.call(d.y, d.x, threads=1),
        "ppl, sparse frames": lambda: d.call(sparse, d.x),
    }
    best = timed(calls, 3, 10)
    report("speed over JAX", best["JAX"] / best["ppl"], "times", at_least=3)


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    print_heading("Ising value and gradient, 4 covariates")
    for case, rate in itertools.product((one_frame, large_frame, batch), (0.001, 0.3)):
        case(rate)
