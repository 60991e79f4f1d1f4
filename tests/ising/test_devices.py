import array_api_compat
import array_api_strict as strict
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse

from ppl import SMC, model, observe, sample
from ppl.distributions import Normal
from ppl.ising import Graph, _device
from tests.ising.plain import KINDS, Case, ragged
from tests.speed import slow, slow_if

OTHER, HOST = strict.Device("device1"), strict.Device("CPU_DEVICE")
GRAPHS = [Graph.grid(4, 5), ragged(40, np.random.default_rng(0)), Graph.from_edges(3, [])]


def there(array):
    """On a device from which NumPy cannot read."""
    return strict.asarray(array, device=OTHER)


def back(array):
    assert array.device == OTHER
    return np.asarray(array.to_device(HOST))


def on(move, case, y=None):
    y = case.y if y is None else y
    return case.field.value_and_grad(
        move(case.theta), move(y), move(case.x), where=move(case.where), offset=move(case.offset)
    )


@pytest.mark.parametrize("graph", GRAPHS)
@pytest.mark.parametrize(("frames", "covariates"), [(0, 1), (1, 0), (7, 3)])
@pytest.mark.parametrize("kind", KINDS)
def test_another_device(kind, frames, covariates, graph, monkeypatch):
    monkeypatch.setattr(_device, "_MOST_AT_ONCE", 300)
    for reading in ("__bool__", "__float__", "__int__", "__index__", "__iter__", "to_device"):
        monkeypatch.delattr(type(there(0)), reading)
    case = Case(kind, graph, frames, covariates)
    computed = on(there, case)
    monkeypatch.undo()
    for part, expected in zip(computed, case.expected(), strict=True):
        np.testing.assert_allclose(back(part), expected, atol=1e-10)


@pytest.mark.parametrize("kind", KINDS)
@slow_if(lambda kind: kind != "tied")
def test_jax_in_single_precision_plain_and_traced(kind):
    case = Case(kind, GRAPHS[1], 5)
    value, gradient = case.expected()
    traced = jax.jit(lambda y: on(jnp.asarray, case, y))
    for computed in (traced(1.0 * case.y), on(jnp.asarray, case), traced(case.y)):
        assert all(isinstance(part, jax.Array) and part.dtype == np.float32 for part in computed)
        np.testing.assert_allclose(np.append(*computed), [value, *gradient], 1e-4, 1e-4)
    assert np.isnan(traced(2.0 * case.y)[0])


def test_jax_differentiates_the_value_even_at_zero():
    case = Case("conditional", GRAPHS[0], 3)
    y, x, theta = jnp.asarray(case.y), jnp.asarray(case.x), 0 * case.theta
    slope = jax.jit(jax.grad(lambda theta: case.field.log_pl(theta, y, x)))(theta)
    np.testing.assert_allclose(
        slope, case.field.value_and_grad(theta, case.y, case.x)[1], atol=1e-5
    )


@slow
def test_jax_keeps_nothing_from_a_trace_or_a_setting():
    case = Case("tied", Graph.grid(2, 3), 1)
    moved = [jnp.asarray(part) for part in (case.theta, case.y, case.x)]
    with jax.checking_leaks():
        jax.jit(lambda: case.field.log_pl(*moved))()
    with jax.enable_x64(True):
        case.field.log_pl(*moved)
    expected = case.field.log_pl(case.theta, case.y, case.x)
    assert float(case.field.log_pl(*moved)) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("mode", ["inference", "hessian", "functionalize"])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.filterwarnings("ignore:::torch")
@slow
def test_a_mode_of_torch_does_not_outlive_its_call(kind, mode):
    torch = pytest.importorskip("torch")
    case = Case(kind, Graph.grid(2, 3), 2)
    theta, y, x = map(torch.tensor, (case.theta, case.y, case.x))

    def value(theta):
        return case.field.log_pl(theta, y, x)

    (torch.inference_mode() if mode == "inference" else getattr(torch.func, mode))(value)(theta)
    expected = case.field.value_and_grad(case.theta, case.y, case.x)[1]
    np.testing.assert_allclose(torch.func.grad(value)(theta), expected, atol=1e-10)
    value(theta.requires_grad_()).backward()
    np.testing.assert_allclose(theta.grad, expected, atol=1e-10)


def test_extreme_log_odds_plain_arguments_and_an_adjusted_model():
    case = Case("tied", Graph.grid(12, 12), 4)
    for field in (case.field, case.field.adjusted(case.y, case.x)):
        for bias in (-1000.0, 0.0, 1000.0):
            theta, y = [bias, *case.theta[1:]], case.y[0].reshape(12, 12).astype(int)
            computed = field.value_and_grad(theta, there(y), (0.5, 1), offset=2)
            expected = field.value_and_grad(theta, y, (0.5, 1), offset=2)
            for part, own in zip(computed, expected, strict=True):
                np.testing.assert_allclose(back(part), own, rtol=1e-10, atol=1e-10)


def test_packing_and_out_stay_on_the_device():
    case = Case("conditional", GRAPHS[0], 2)
    field, theta, out = case.field, there(case.theta), there(np.zeros_like(case.theta))
    for part, expected in zip(field.unpack(theta), field.unpack(case.theta), strict=True):
        np.testing.assert_array_equal(back(part), expected)
    np.testing.assert_array_equal(back(field.pack(*field.unpack(theta))), case.theta)
    assert field.value_and_grad(theta, there(case.y), there(case.x), out=out)[1] is out
    np.testing.assert_allclose(back(out), case.computed(where=None, offset=0)[1], atol=1e-12)


def test_a_library_with_a_current_device_works_on_that_of_the_arrays(monkeypatch):
    """As CuPy, whose devices are context managers."""
    entered, seen, reshape = [], [], strict.reshape
    monkeypatch.setattr(array_api_compat, "is_cupy_namespace", lambda xp: True)
    monkeypatch.setattr(strict.Device, "__enter__", lambda d: entered.append(d), raising=False)
    monkeypatch.setattr(strict.Device, "__exit__", lambda *_: entered.clear(), raising=False)
    monkeypatch.setattr(strict, "reshape", lambda *a: seen.append(list(entered)) or reshape(*a))
    case = Case("conditional", GRAPHS[0], 2)
    case.field.pack(*case.field.unpack(on(there, case)[1]))
    assert seen and all(current == [OTHER] for current in seen) and not entered


def test_a_model_observes_frames_on_a_device():
    @model
    def drifting(field, theta, y, x):
        shift = yield sample("shift", Normal(0.0, 1.0))
        yield observe(field(theta, x, offset=shift), y)

    case = Case("conditional", GRAPHS[0], 2)
    results = [
        SMC(
            drifting(case.field, *map(move, (case.theta, case.y, case.x))), particles=5, seed=0
        ).run()
        for move in (there, np.array)
    ]
    assert results[0].log_evidence == pytest.approx(results[1].log_evidence)


@pytest.mark.parametrize(
    ("move", "message"),
    [
        (strict.asarray, "one device, but theta is .*device1.* and y is .*CPU_DEVICE"),
        (np.asarray, "y is a numpy array on the host"),
        (sparse.csr_array, "y is a scipy array on the host"),
        (jnp.asarray, "one library"),
        (lambda y: there(2 * y), "only 0 and 1"),
        (lambda y: there(np.where(y, np.nan, 2)), "only 0 and 1"),
        (lambda y: there(y.T), "transposed"),
    ],
)
def test_bad_input(move, message):
    case = Case("conditional", GRAPHS[0], 2)
    with pytest.raises(ValueError, match=message):
        case.field.log_pl(there(case.theta), move(case.y), there(case.x))
