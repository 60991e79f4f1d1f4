"""Estimate the rates at which species arise and die out, from a dated tree of living ones.

The model walks the tree by recursion. Along each branch it simulates the side branches that must
have left no trace, by a second recursion of random depth (Ronquist and others, 2021). Without a
file, it simulates a tree. A file is JSON with `rho`, the share of species that were sampled, and
`tree`: nested nodes with an `age`, and with `left` and `right` unless they are leaves.
"""

import argparse
import json
import math
from pathlib import Path

import numpy as np

from ppl import PMMH, factor, model, sample
from ppl.distributions import Bernoulli, Exponential, Gamma, Poisson, Uniform


def is_seen(age, birth, death, rho):
    """Whether a lineage that starts at this age has a sampled descendant."""
    age -= yield sample(None, Exponential(birth + death))
    if age < 0:
        return (yield sample(None, Bernoulli(rho)))
    if (yield sample(None, Bernoulli(death / (birth + death)))):
        return False
    if (yield from is_seen(age, birth, death, rho)):
        return True
    return (yield from is_seen(age, birth, death, rho))


def branch(start, node, birth, death, rho):
    end, log_weight = node["age"], 0.0
    for _ in range((yield sample(None, Poisson(birth * (start - end))))):
        if (yield from is_seen((yield sample(None, Uniform(end, start))), birth, death, rho)):
            log_weight = -math.inf
            break
        log_weight += math.log(2)  # Either daughter may be the hidden one.
    splits = "left" in node
    yield factor(log_weight + math.log(birth if splits else rho) - death * (start - end))
    if splits:
        yield from branch(end, node["left"], birth, death, rho)
        yield from branch(end, node["right"], birth, death, rho)


def leaves(node):
    return leaves(node["left"]) + leaves(node["right"]) if "left" in node else 1


def total_length(node):
    children = [node[side] for side in ("left", "right") if side in node]
    return sum(node["age"] - child["age"] + total_length(child) for child in children)


@model
def phylogeny(tree, rho):
    birth = yield sample("birth", Gamma(1.0, 1.0))
    death = birth * (yield sample("turnover", Uniform(0.0, 1.0)))
    count = leaves(tree)  # The tree's leaves have labels, and its daughters no order.
    yield factor((count - 1) * math.log(2) - math.lgamma(count + 1), step=False)
    for child in (tree["left"], tree["right"]):
        yield from branch(tree["age"], child, birth, death, rho)


def simulate_tree(size: int = 50, birth: float = 0.15) -> dict:
    """With no extinction: going back, k lineages become one fewer at the rate k times `birth`."""
    rng, nodes, age = np.random.default_rng(0), [{"age": 0.0} for _ in range(size)], 0.0
    while len(nodes) > 1:
        age += rng.exponential(1 / (birth * len(nodes)))
        left, right = (nodes.pop(rng.integers(len(nodes))) for _ in range(2))
        nodes.append({"age": age, "left": left, "right": right})
    return nodes[0]


def require_node(node: object, oldest: float) -> None:
    age = node.get("age") if isinstance(node, dict) else None
    if not isinstance(age, int | float) or not 0 <= age < oldest:
        raise ValueError(f"a node needs an `age` from 0 up to its parent's, got {age!r}")
    if "left" in node or "right" in node or oldest == math.inf:
        for side in ("left", "right"):
            require_node(node.get(side), age)
    elif age:
        raise ValueError(f"a leaf is a living species, so its age is 0, got {age!r}")


def read_tree(path: Path) -> tuple[dict, float]:
    match json.loads(path.read_bytes()):
        case {"tree": tree, "rho": int(rho) | float(rho)} if 0 < rho <= 1:
            require_node(tree, math.inf)
            return tree, rho
    raise ValueError("it needs a `tree`, and a `rho` above 0 and at most 1")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path)
    parser.add_argument("--draws", type=int, default=1500)
    arguments = parser.parse_args()
    if arguments.draws < 1:
        parser.error("--draws must be at least 1")
    try:
        tree, rho = read_tree(arguments.file) if arguments.file else (simulate_tree(), 1.0)
    except (OSError, ValueError, RecursionError) as error:
        raise SystemExit(f"cannot read {arguments.file}: {error}") from None
    rates, sizes = ["birth", "turnover"], {"draws": arguments.draws, "warmup": arguments.draws // 4}
    start = {"birth": leaves(tree) / total_length(tree), "turnover": 0.3}
    chain = PMMH(phylogeny(tree, rho), params=rates, init=start, particles=1000, seed=1, **sizes)
    print(f"{leaves(tree)} species; turnover is the rate of extinction over that of birth")
    print(chain.run().summary(rates))


if __name__ == "__main__":
    main()
