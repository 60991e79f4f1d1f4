"""Data as users hold it gives the result of a clean array, and is never changed."""

import collections
import copy
import dataclasses
import pickle
import types

import cloudpickle
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from ppl import SMC, DiagnosticWarning, ModelError, Shared, factor, model, observe, sample
from ppl.distributions import Normal
from tests.models import linear

VALUES = [3, 250, 1]
LABELS = [2, 0, 1]
by_position = pytest.mark.filterwarnings("ignore:an integer subscript of")


@model
def differences(y):
    x = yield sample("x", Normal(0, 100))
    for t in range(len(y)):
        yield observe(Normal(x + y[t - 1] * y[t] / 7, 100), y[t] - y[t - 1])


def evidence(m):
    return SMC(m, particles=20, seed=1).run().log_evidence


@pytest.mark.parametrize(
    "y",
    [
        VALUES,
        tuple(VALUES),
        collections.deque(VALUES),
        [np.uint8(v) for v in VALUES],
        np.array(VALUES, np.uint8),
        np.array(VALUES, np.float32),
        np.array(VALUES, object),
        np.ma.array(VALUES),
        pd.Series(VALUES, LABELS),
        pd.Series(VALUES, list("abc"), "UInt8"),
        pd.Series(VALUES, dtype="Float32"),
        pd.Series(VALUES, dtype="category"),
        pd.array(VALUES),
    ],
    ids=lambda y: f"{type(y).__name__}-{getattr(y, 'dtype', '')}",
)
@by_position
def test_every_form_gives_the_same_result(y):
    assert evidence(differences(y)) == evidence(differences(np.array(VALUES, float)))


@pytest.mark.parametrize(
    "y",
    [
        [1, None, 2],
        [1, pd.NA, 2],
        np.ma.array([1, 5, 2], mask=[0, 1, 0]),
        pd.Series([1, None, 2], dtype="Int64"),
        pd.Series([1, None, 2], dtype=object),
    ],
)
def test_every_form_of_missing(y):
    with pytest.warns(DiagnosticWarning, match="missing"):
        assert evidence(linear(y)) == evidence(linear(np.array([1, np.nan, 2])))


FRAME = pd.DataFrame({"x": pd.array([1, 2, 3], "Int8"), "y": [0.5, 1.0, 2.0]}, index=LABELS)


@pytest.mark.parametrize(
    "rows",
    [
        lambda df: [(df["x"][t], df.y[t]) for t in range(len(df))],
        lambda df: [(df["x"].iloc[t], df.iloc[t]["y"]) for t in range(df.shape[0])],
        lambda df: [(df.iloc[t, 0], df.y.values[t]) for t in range(3)],
        lambda df: [(row.x, row.y) for row in df.itertuples()],
        lambda df: [tuple(row) for _, row in df.iterrows()],
        lambda df: [tuple(np.asarray(df.copy())[t]) for t in range(len(df.copy()))],
        lambda df: df[["x", "y"]].to_numpy(),
        lambda df: zip(df.x, df["y"].to_numpy(), strict=True),
    ],
)
@by_position
def test_the_usual_ways_to_read_a_data_frame(rows):
    @model
    def line(data, rows):
        slope = yield sample("slope", Normal(0, 1))
        for x, y in rows(data):
            yield observe(Normal(slope * x, 1), y)

    clean = {"x": [1.0, 2.0, 3.0], "y": [0.5, 1.0, 2.0]}
    assert evidence(line(FRAME, rows)) == evidence(
        line(clean, lambda d: zip(*d.values(), strict=True))
    )


@dataclasses.dataclass
class Settings:
    scale: float
    weights: list

    def grow(self):
        self.scale += 1


WRITES = [
    (np.zeros(2), lambda y: y.__setitem__(0, 1)),
    (np.zeros(2), lambda y: y.__iadd__(1)),
    (np.zeros(2), lambda y: y.sort()),
    (np.zeros(2), lambda y: np.add.at(y, [0], 1)),
    ([1], lambda y: y.append(1)),
    ([[1]], lambda y: y[0].pop()),
    (([1],), lambda y: y[0].clear()),
    ({"a": np.zeros(2)}, lambda y: y["a"].fill(1)),
    ({"a": 1}, lambda y: y.update(b=1)),
    ({1}, lambda y: y.add(2)),
    (pd.Series([1.0]), lambda y: y.iloc.__setitem__(0, 2)),
    (FRAME, lambda y: y.__setitem__("z", 1)),
    (FRAME, lambda y: y.iloc.__setitem__((0, 1), 9.0)),
    (Settings(1.0, []), lambda y: setattr(y, "scale", 2.0)),
    (Settings(1.0, []), lambda y: y.weights.append(1)),
    (collections.Counter("ab"), lambda y: y.update("a")),
    (collections.deque([1], maxlen=2), lambda y: y.append(2)),
    (sparse.csr_array(np.eye(2)), lambda y: y.data.fill(2)),
    (Settings(1.0, []).grow, lambda grow: grow()),
    (types.SimpleNamespace(n=0), lambda y: setattr(y, "n", 1)),
]


@pytest.mark.parametrize(("data", "write"), WRITES)
def test_a_write_is_an_error_and_a_copy_is_writable(data, write):
    @model
    def writes(y, first):
        write(first(y))
        yield factor(0.0)

    before = repr(data)
    for m in (
        writes(data, lambda y: y),
        pickle.loads(cloudpickle.dumps(writes(data, lambda y: y))),
    ):
        with pytest.raises(ModelError, match="copy it first"):
            SMC(m, particles=3).run()
    assert evidence(writes(data, copy.deepcopy)) == 0 and repr(data) == before


def test_the_callers_data_are_neither_frozen_nor_followed():
    y = np.array([1.0, 2.0])
    m = linear(y)
    before = evidence(m)
    y += 10
    assert evidence(m) == before


def test_a_frozen_record_passes_for_its_class():
    @model
    def reads(settings):
        yield factor(0.0)
        return (
            isinstance(settings, Settings),
            settings == Settings(1.0, [2]),
            dataclasses.replace(settings, scale=3),
        )

    assert reads(Settings(1.0, [2])).evaluate().returned == (True, True, Settings(3, [2]))


def test_data_and_closures_are_not_copied_with_a_particle():
    table, seen = [0.0] * 5, []

    @model
    def looks(y, log):
        for _ in range(3):
            yield factor(0.0)
            log.append((id(y), id(table)))

    SMC(
        looks(([1.0], 2), Shared(seen)), particles=5, resampler="multinomial", ess_threshold=1
    ).run()
    assert len(seen) == 15 and len(set(seen)) == 1
