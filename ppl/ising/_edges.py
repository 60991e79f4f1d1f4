"""The edges of each kind of graph, checked: each once, its lower node first."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ppl._checks import check_count
from ppl.errors import DiagnosticWarning, _warn

# Both directions of every edge must be countable in 32 bits.
MOST_NODES, MOST_EDGES = 50_000_000, 1_000_000_000
_MOST_COORDINATE = 1_000_000_000

Pairs = NDArray[np.int64]
_STEPS = {"rook": [(0, 1), (1, 0)], "queen": [(0, 1), (1, -1), (1, 0), (1, 1)]}


def of_grid(rows: int, cols: int, neighbours: str, periodic: bool) -> Pairs:
    nodes, pairs = np.arange(rows * cols), []
    for down, right in _steps(neighbours):
        row, col = nodes // cols + down, nodes % cols + right
        inside = slice(None) if periodic else (row < rows) & (col >= 0) & (col < cols)
        pairs.append(np.column_stack([nodes, row % rows * cols + col % cols])[inside])
    return _in_runs(rows * cols, np.concatenate(pairs))


def of_list(n_nodes: int, edges: ArrayLike) -> Pairs:
    pairs = np.asarray(edges if hasattr(edges, "shape") else list(edges))  # type: ignore[arg-type]
    if not pairs.size:
        return np.empty((0, 2), np.int64)
    if pairs.ndim != 2 or pairs.shape[1] != 2:
        hint = "; is it transposed?" if pairs.ndim == 2 and len(pairs) == 2 else ""
        raise ValueError(f"edges must have shape [E, 2], got {pairs.shape}{hint}")
    check_count("the number of edges", len(pairs), MOST_EDGES)
    _require_whole(pairs, "edges")
    if len(outside := np.flatnonzero(((pairs < 0) | (pairs >= n_nodes)).any(axis=1))):
        hint = "; are they numbered from 1?" if (pairs.min(), pairs.max()) == (1, n_nodes) else ""
        raise ValueError(
            f"edge {outside[0]}, {pairs[outside[0]].tolist()}, is out of range: the nodes are "
            f"0 to {n_nodes - 1}{hint}"
        )
    pairs = np.sort(pairs.astype(np.int64), axis=1)
    if len(loops := np.flatnonzero(pairs[:, 0] == pairs[:, 1])):
        raise ValueError(
            f"edge {loops[0]} is a self-loop: node {pairs[loops[0], 0]} cannot be its own neighbour"
        )
    _, firsts = np.unique(pairs[:, 0] * n_nodes + pairs[:, 1], return_index=True)
    return pairs[np.sort(firsts)]


def of_map(rows: ArrayLike, cols: ArrayLike, neighbours: str) -> tuple[tuple[int], Pairs]:
    row, col = _coordinates(rows, "rows"), _coordinates(cols, "cols")
    if len(row) != len(col):
        raise ValueError(f"rows and cols must have one length, got {len(row)} and {len(col)}")
    width = 2 * _MOST_COORDINATE + 2  # With a spare column, so that no step wraps around.
    cells = row * width + col
    order = np.argsort(cells, kind="stable")
    cells = cells[order]
    if len(repeats := np.flatnonzero(cells[1:] == cells[:-1])):
        first, second = order[repeats[0] : repeats[0] + 2]
        raise ValueError(
            f"nodes {first} and {second} are duplicates: both lie at ({row[first]}, {col[first]})"
        )
    for name, own in (("rows", row), ("cols", col)):
        if len(steps := np.diff(np.unique(own))) > 1 and steps.min() > 1:
            _warn(
                f"the {name} are at least {steps.min():,} apart, but those of neighbours differ by "
                "1; divide them by the size of a cell",
                DiagnosticWarning,
            )
    pairs = []
    for down, right in _steps(neighbours):
        wanted = cells + (down * width + right)
        found = np.minimum(cells.searchsorted(wanted), len(cells) - 1)
        pairs.append(np.column_stack([order, order[found]])[cells[found] == wanted])
    return (len(row),), _in_runs(len(row), np.concatenate(pairs))


def of_matrix(matrix: Any) -> tuple[tuple[int], Pairs]:
    import scipy.sparse

    shape = np.shape(matrix)
    if len(shape) != 2 or shape[0] != shape[1]:
        raise ValueError(f"an adjacency matrix must be square, got shape {shape}")
    n_nodes = check_count("the number of nodes", shape[0], MOST_NODES)
    entries = scipy.sparse.csr_array(matrix, copy=True)
    entries.sum_duplicates()
    entries.eliminate_zeros()
    check_count("the number of edges", entries.nnz // 2, MOST_EDGES, least=0)
    if not np.isfinite(entries.data).all():
        raise ValueError("the adjacency matrix holds NaN or inf")
    if len(loops := np.flatnonzero(entries.diagonal())):
        raise ValueError(
            f"the matrix has a self-loop at node {loops[0]}: its diagonal must be all 0"
        )
    if len(unequal := np.transpose((entries != entries.T).nonzero())):
        i, j = unequal[0]
        raise ValueError(
            f"the matrix is asymmetric: [{i}, {j}] is {entries[i, j]}, but [{j}, {i}] is "
            f"{entries[j, i]}. To make it symmetric, pass (matrix + matrix.T) != 0"
        )
    if (entries.data != entries.data[:1]).any():
        _warn(
            "the matrix holds weights, but all edges count alike; pass matrix != 0 to accept that",
            DiagnosticWarning,
        )
    return (n_nodes,), _in_runs(n_nodes, np.transpose(entries.nonzero()).astype(np.int64))


def _in_runs(n_nodes: int, pairs: Pairs) -> Pairs:
    """Sorted by the distance between the two numbers, so that a grid's edges form long runs.

    A narrow torus joins a node to itself, or two nodes twice; both are dropped.
    """
    low, high = pairs.min(axis=1), pairs.max(axis=1)
    keys = np.sort(((high - low) * n_nodes + low)[low < high])
    distance, low = np.divmod(keys[np.diff(keys, prepend=-1) > 0], n_nodes)
    return np.column_stack([low, low + distance])


def _steps(neighbours: str) -> list[tuple[int, int]]:
    if not isinstance(neighbours, str) or neighbours not in _STEPS:
        raise ValueError(f'neighbours must be "rook" or "queen", got {neighbours!r}')
    return _STEPS[neighbours]


def _coordinates(values: ArrayLike, name: str) -> NDArray[np.int64]:
    array = np.asarray(values)
    if array.ndim != 1:
        raise ValueError(f"{name} must hold one number for each node, got shape {array.shape}")
    check_count("the number of nodes", len(array), MOST_NODES)
    _require_whole(array, name)
    if max(-int(array.min()), int(array.max())) > _MOST_COORDINATE:
        raise ValueError(f"{name} must lie within {_MOST_COORDINATE:,} of 0")
    return array.astype(np.int64)


def _require_whole(array: NDArray[Any], name: str) -> None:
    if array.dtype.kind not in "iuf":
        raise TypeError(f"{name} must hold whole numbers, got dtype {array.dtype}")
    if array.dtype.kind == "f" and len(bad := array[np.isinf(array) | (array != array.round())]):
        hint = "; round them" * bool(np.isfinite(bad).all() and np.allclose(bad, bad.round()))
        raise ValueError(f"{name} must hold whole numbers, but has {bad[0]}{hint}")
