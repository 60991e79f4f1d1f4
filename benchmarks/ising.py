"""Value and gradient of `ConditionalIsing`, beside hand-written NumPy and JAX.

`ppl` gets a new frame and new covariates in each call, and checks them. The peers are timed on one
frame whose sparse structure they have prepared beforehand.
"""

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


def with_jax(graph: Graph, parts: Any, x: Any, y: Any) -> Callable[[], float]:
    @jax.custom_vjp
    def score(eta: Any, y: Any) -> Any:
        return score_forward(eta, y)[0]

    def score_forward(eta: Any, y: Any) -> Any:
        small = jnp.exp(-jnp.abs(eta))
        residual = y - jnp.where(eta > 0, 1.0, small) / (1 + small)
        return jnp.sum(y * eta - jnp.maximum(eta, 0) - jnp.log1p(small)), residual

    score.defvjp(score_forward, lambda residual, seed: (seed * residual, None))

    def log_pl(parts: Any, x: Any, y: Any, target: Any, edge: Any) -> Any:
        field = (
            parts[0] + parts[1] @ x + parts[2].reshape(len(y), -1) @ (jnp.outer(x, x).ravel() / 2)
        )
        couplings = parts[3][edge] + parts[4][edge] @ x
        return score(field.at[target].add(couplings, mode="promise_in_bounds"), y)

    compiled = jax.jit(jax.value_and_grad(log_pl))
    inputs = jax.device_put((tuple(parts), x, y.astype(float), *active_half_edges(graph, y)))
    return lambda: float(jax.block_until_ready(compiled(*inputs))[0])


def repeated(call: Callable[[], object]) -> Callable[[], None]:
    def program() -> None:
        for _ in range(CALLS):
            call()

    return program


def compare(hit_rate: float) -> None:
    rng = np.random.default_rng(0)
    field = ConditionalIsing(Graph.grid(1000, 10), 4)
    theta, gradient = 0.1 * rng.standard_normal(field.size), np.empty(field.size)
    events = [(rng.random(10_000) < hit_rate, rng.standard_normal(4)) for _ in range(CALLS)]
    stream, (y, x) = itertools.cycle(events), events[0]
    peers = {"NumPy": with_numpy, "JAX": with_jax}
    calls: dict[str, Any] = {
        k: make(field.graph, field.unpack(theta), x, y) for k, make in peers.items()
    }
    for call in calls.values():
        np.testing.assert_allclose(call(), field.log_pl(theta, y, x), rtol=1e-10)
    calls["ppl"] = lambda: field.value_and_grad(theta, *next(stream), out=gradient)
    calls["copy"] = lambda: np.copyto(gradient, theta)

    best = best_times({name: repeated(call) for name, call in calls.items()}, rounds=20)
    print(f" {hit_rate:.1%} hits, {field.size:,} parameters")
    for name in (*peers, "ppl"):
        report(name, 1e3 * best[name] / CALLS, "ms")
    for name in peers:
        report(f"speed over {name}", best[name] / best["ppl"], "times", at_least=2.5)
    report("cost in copies of theta", best["ppl"] / best["copy"], "copies")


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    print_heading("Ising value and gradient, 1000 x 10 grid, 4 covariates")
    for rate in (0.001, 0.3):
        compare(rate)
