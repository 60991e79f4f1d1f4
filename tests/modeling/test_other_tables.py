import datetime
import pickle

import cloudpickle
import numpy as np
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from scipy import stats

from ppl import (
    SMC,
    ModelError,
    SaveFileError,
    Stream,
    explain,
    load,
    model,
    observe,
    record,
    sample,
)
from ppl.distributions import Bernoulli, Normal, Poisson
from ppl.storage._identity import digest
from tests.compiler.agreement import assert_agree
from tests.speed import slow, slow_if

pytestmark = pytest.mark.filterwarnings("ignore:.*missing, and left out")

Y, DOSE = [0.5, None, -1.0, 2.0], [1, 2, 3, 4]
EXACT = stats.norm.logpdf([0.5, -1.0, 2.0]).sum()


COLUMNS = {
    "xarray": lambda y: xr.DataArray(np.array(y, float), {"day": np.arange(len(y)) + 7}),
    "xarray objects": lambda y: xr.DataArray(np.array(y, object)),
    "xarray variable": lambda y: xr.Variable("day", np.array(y, np.float32)),
    "polars": pl.Series,
    "polars NaN": lambda y: pl.Series(np.array(y, np.float32)),
    "pyarrow": lambda y: pa.array(y),
    "pyarrow chunks": lambda y: pa.chunked_array([y[:1], y[1:]]),
}
TABLES = {
    "xarray": lambda t: xr.Dataset({name: ("day", np.array(y, float)) for name, y in t.items()}),
    "polars": pl.DataFrame,
    "pyarrow": lambda t: pa.table(t),
    "pyarrow batch": lambda t: pa.record_batch(t),
}
columns = pytest.mark.parametrize("column", COLUMNS.values(), ids=COLUMNS)
tables = pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)


@model
def each(y, dist=None):
    for value in y:
        yield observe(dist or Normal(0.0, 1.0), value)


@model
def whole(y):
    yield observe(Normal(0.0, 1.0), y)


@model
def by_rows(rows):
    slope = yield sample("slope", Normal(0.0, 0.1))
    for row in rows:
        yield observe(Normal(slope * row.dose, 1.0), row.y)


@columns
def test_nan_and_null_are_missing(column):
    y = column(Y)

    @model
    def from_outside():
        yield from each(y)
        yield from whole(y)
        yield from whole(list(y))

    for m in (each(y), whole(y), each(list(y)), pickle.loads(pickle.dumps(whole(y)))):
        assert m.evaluate().log_likelihood == pytest.approx(EXACT)
    assert from_outside().evaluate().log_likelihood == pytest.approx(3 * EXACT)
    assert SMC(each(Stream()), particles=2).feed(y).log_evidence == pytest.approx(EXACT)
    assert SMC(each(Stream()), particles=2).feed([y, y]).log_evidence == pytest.approx(2 * EXACT)


@columns
def test_counts_and_flags_with_nulls(column):
    counts, flags = each(column([2, None, 0]), Poisson(1.0)), column([True, None, False])
    assert counts.evaluate().log_likelihood == pytest.approx(-2 - np.log(2))
    assert each(flags, Bernoulli(0.2)).evaluate().log_likelihood == pytest.approx(np.log(0.16))


@tables
def test_a_table_is_observed_whole(table):
    data = table({"a": Y, "b": Y})

    @model
    def from_outside():
        yield observe(Normal(0.0, 1.0), data)

    for m in (whole(data), from_outside()):
        assert m.evaluate().log_likelihood == pytest.approx(2 * EXACT)


@tables
@pytest.mark.parametrize("engine", ["tasks", "compiled"])
@slow_if(lambda engine: engine == "compiled")
def test_a_table_is_fed_by_rows(table, engine, tmp_path):
    sampler = SMC(m := by_rows(Stream()), particles=400, seed=0, engine=engine)
    sampler.feed(table({"dose": DOSE[:3], "y": Y[:3]}))
    sampler.save(tmp_path / "run.ppl")
    result = (sampler := load(tmp_path / "run.ppl", m)).feed(table({"dose": [4], "y": [2.0]}))
    exact = stats.norm.logpdf([0.5, -1.0, 2.0], result["slope"][:, None] * [1, 3, 4]).sum(axis=1)
    assert sampler.items_fed == 4 and result.accumulated("log_likelihood") == pytest.approx(exact)


def test_a_dataset_with_no_common_dimension_is_not_fed():
    sampler = SMC(each(Stream()), particles=2)
    with pytest.raises(TypeError, match="one first dimension"):
        sampler.feed(xr.Dataset({"a": ("day", [1.0, 2.0]), "b": ("site", [1.0, 2.0])}))
    assert sampler.items_fed == 0


@tables
@slow
def test_the_columns_of_a_table_compile(table):
    @model
    def regression(data, y):
        slope = yield sample("slope", Normal(0.0, 0.1))
        yield observe(Normal(slope * data["dose"], 1.0), y)
        for t in range(len(y)):
            yield observe(Normal(slope * data.dose.to_numpy()[t], 1.0), data["y"].values[t])

    data = table({"dose": DOSE, "y": Y})
    _, result = assert_agree(regression(data, data["y"]), particles=400)
    exact = stats.norm.logpdf([0.5, -1.0, 2.0], result["slope"][:, None] * [1, 3, 4]).sum(axis=1)
    assert result.accumulated("log_likelihood") == pytest.approx(2 * exact)


def test_what_an_array_lacks_is_left_to_the_library():
    @model
    def reads(grid, data, table, centre):
        yield observe(Normal(0.0, 1.0), grid.sel(day=8))
        days = data["day"].values[0], int(data.day[1]), grid.dims, centre
        return *days, table.height, table[1, "dose"], table["day"][0].weekday()

    grid = COLUMNS["xarray"](Y)
    table = pl.DataFrame({"dose": [5, 6], "day": [datetime.date(2024, 1, 2), None]})
    m = reads(grid, grid.to_dataset(name="y"), table, grid.mean())
    for own in (m, pickle.loads(cloudpickle.dumps(m))):
        assert own.evaluate().returned == (7, 8, ("day",), 0.5, 2, 6, 1)


@pytest.mark.parametrize("make", [xr.DataArray, pl.Series])
def test_a_model_has_its_own_read_only_copy(make):
    @model
    def writes(y):
        y[0] = 1.0
        yield observe(Normal(0.0, 1.0), y)

    m = whole(make(y := np.array([0.5, -1.0, 2.0])))
    y[:] = 0.0
    assert m.evaluate().log_likelihood == pytest.approx(EXACT)
    with pytest.raises(ModelError, match="cannot be changed"):
        writes(make(y)).evaluate()


@columns
def test_a_save_file_knows_a_column_as_it_was_given(column, tmp_path):
    assert digest(each(column(Y))._args[0]) == digest(column(Y))
    (sampler := SMC(each(column(Y)), particles=2)).step()
    sampler.save(tmp_path / "run.ppl")
    assert load(tmp_path / "run.ppl", each(column(Y))).run().log_evidence == pytest.approx(EXACT)
    with pytest.raises(SaveFileError, match="other data"):
        load(tmp_path / "run.ppl", each(column([*Y[:3], 9.0])))


@model
def asks(column, by_site, grid):
    x = yield sample("x", Normal(0.0, 1.0))
    yield observe(Normal(x, 1.0), 0.0)
    return column.std(), column.mean(), (by_site * grid)[1, 0], by_site.sum()


@pytest.mark.parametrize("engine", ["tasks", "compiled"])
@slow_if(lambda engine: engine == "compiled")
def test_methods_and_axes_mean_what_the_library_says(engine):
    by_site = xr.DataArray([np.nan, 2.0], dims="site")
    grid = xr.DataArray([[1.0, 10.0], [100.0, 1000.0]], dims=("site", "time"))
    m = asks(pl.Series([1.0, None, 3.0]), by_site, grid)
    assert SMC(m, particles=2, engine=engine).run().returned[0] == pytest.approx(
        [2**0.5, 2, 200, 2]
    )


def test_parts_keep_what_their_library_gives_them():
    @model
    def reads(column, grid, table):
        first, rest = grid[1][0], column[1:]
        yield observe(Normal(0.0, 1.0), first)
        rows = table[1:]
        return rest.to_list(), rest[1:].std(), float(first.values), grid[1].dims, rows.height

    grid = xr.DataArray([[1.0, 2.0], [3.0, 4.0]], dims=("site", "time"))
    task = reads(pl.Series([5.0, None, 1.0, 3.0]), grid, pl.DataFrame({"dose": DOSE})).task()
    next(task)
    list(twin := task.copy())
    assert twin.varinfo.returned == ([None, 1.0, 3.0], pytest.approx(2**0.5), 3.0, ("time",), 3)


@model
def windows(y, counts, summary):
    x = yield sample("x", Normal(y[0], max(counts)))
    for t in range(2, len(y) + 1):
        yield observe(Normal(x + summary(y[t - 2 : t]), counts[t - 1]), y[t - 1])
        yield observe(Poisson(counts[0]), counts[t - 1])
        yield record(("y", t), y[t - 1])


@slow
@pytest.mark.filterwarnings("ignore::ppl.DiagnosticWarning")
@pytest.mark.parametrize("make", [pl.Series, xr.DataArray])
def test_the_engines_agree_on_parts(make, tmp_path):
    y, counts = make([0.5, 1.0, -1.0, 2.0]), make(DOSE)
    _, result = assert_agree(m := windows(y, counts, lambda part: part.mean()))
    plain = windows(np.array(y), DOSE, np.mean)
    assert SMC(m, seed=0).run().log_evidence == SMC(plain, seed=0).run().log_evidence
    assert result.mean("y")[2:] == pytest.approx([1.0, -1.0, 2.0])
    for history in (True, False):
        (sampler := SMC(m, particles=5, seed=0, history=history)).step()
        sampler.save(tmp_path / "run.ppl")
        assert load(tmp_path / "run.ppl", m).run().log_evidence == sampler.run().log_evidence
    gaps = np.array([0.5, np.nan, -1.0, 2.0])
    for own, summary in ((y, lambda part: part.std()), (make(gaps), lambda part: part.mean())):
        assert "polars or xarray" in explain(windows(own, counts, summary)).reason
    # Python would be handed a plain array.
    assert "polars or xarray" in explain(windows(y, counts, lambda part: part.median())).reason
