"""Reads and writes through arrays of indices and masks."""

import pytest

from tests.compiler.formulas import assert_like_python, assert_raises_like_python
from tests.speed import slow, slow_if

SNIPPETS = {
    "common": [
        "A[k]",
        "A[k, k[::-1]]",
        "A[:, k]",
        "v[CODES]",
        "A[FLAGS]",
        "w = np.zeros(3); w[k] = v; w",
        "w = np.ones(3); w[CODES] += v; w",
        "w = np.zeros(3); np.add.at(w, k, v); w",
        "w = v.copy(); w[w < 0] = 0; w",
    ],
    "reads": [
        "DATA[k, i]",
        "DATA[[i, 0]]",
        "A[range(3), k[1:]]",
        "A[k[:, None], k[:2]]",
        "A[np.ix_([0, 2], [1, 3])]",
        "A[np.ix_(k, [i, 0])], A[np.ix_(FLAGS, k)], np.take_along_axis(A, A.argsort(), 1)",
        "A[1:, [i, -1]]",
        "v[k, None]",
        "v[None, k]",
        "v[[]]",
        "A[FLAGS, i]",
        "A[DATA > 9]",
        "T[k, :, k]",
        "T[:, k, k]",
        "T[i, :, k]",
        "T[:, i, k]",
        "T[:, k[:, None] + k * 0, ::2]",
        "T[k, None, k]",
        "T[..., k]",
        "T[..., i]",
        "v[..., None]",
        "(k > 0)[k]",
    ],
    "writes": [
        "w = A.copy(); w[k] = v; w",
        "w = A.copy(); w[k] = v[:, None]; w",
        "w = A.copy(); w[:, k] = A; w",
        "w = A.copy(); w[k, k] *= x; w",
        "w = np.eye(3); w[np.triu_indices(3, 1)] = v[:3]; w",
        "w = T.copy(); w[k, :, k] = v; w",
        "w = v.copy(); w[k] = w; w",
        "w = k.copy(); w[w] = [0, 1, 2, 3]; w",
        "w = k.copy(); w[[0, i]] = 3 * x; w",
        "w = v.copy(); w[...] = x; w",
        "w = np.zeros((3, 4)); w[FLAGS] += x; w",
        "w = DATA[[0, 1]]; w[0, 0] = x; w",
        "w = np.zeros((3, 3), int); np.add.at(w, (k, k[::-1]), 1); w",
        "w = A.copy(); np.maximum.at(w, k, v); w",
        "w = v.copy(); np.subtract.at(w, i, 1); w",
    ],
    "masks": [
        "w = A.copy(); w[w > x] = nan; w",
        "w = A.copy(); w[A[:, 0] > 0] = v; w",
        "w = A.copy(); w[:, v > 0] = x; w",
        "w = A.copy(); w[A[:, 0] > 0, i] = 0; w",
        "w = v.copy(); w[v > 0] = [x]; w",
        "w = v.copy(); w[v > 0] = GRID[: (v > 0).sum()]; w",
        "w = A.copy(); w[v[:3] > 0] = DATA[: (v[:3] > 0).sum()]; w",
        "w = v > 0; w[w] = False; w",
        "w = v.copy(); w[[x > 0, True, False, i == 1]] = 1; w",
    ],
}


@pytest.mark.parametrize("group", SNIPPETS)
@slow_if(lambda group: group != "common")
def test_indexing_is_numpys(group, tmp_path):
    assert_like_python(SNIPPETS[group], tmp_path)


@pytest.mark.parametrize(
    ("snippet", "error"),
    [
        ("A[k - 1]", IndexError),
        ("A[k, k[1:]]", IndexError),
        ("v[FLAGS]", IndexError),
        ("v[v]", IndexError),
        ("v[k + 3] = 0; v", IndexError),
        ("v[A[:, 0] > 0] = 0; v", IndexError),
        ("v[k[:1]] = v; v", ValueError),
        ("v[v > 0] = v; v", ValueError),
    ],
)
@slow
def test_a_bad_index_is_pythons_error(snippet, error, tmp_path):
    assert_raises_like_python(snippet, error, tmp_path)
