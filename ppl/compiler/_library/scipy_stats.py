"""Calls of `scipy.stats`. It is imported only once the user has imported that, which is slow."""

from typing import Any

from scipy import stats

from ppl.compiler._forms import stats_forms, stats_vector_forms
from ppl.compiler._heap.reading import BUILDERS
from ppl.compiler._staging import arrays, iteration
from ppl.compiler._staging.calls import Calls, built_in
from ppl.compiler._staging.folding import as_known
from ppl.compiler._staging.stage import Stage
from ppl.compiler._standins import values
from ppl.compiler._standins.values import Known, Struct, Value
from ppl.distributions import SciPyUnivariate, as_distribution, counterparts
from ppl.numerics import compiled_form_of

_FROZEN = {stats.rv_continuous: type(stats.norm()), stats.rv_discrete: type(stats.poisson(1))}
_METHODS = "logpdf", "pdf", "logpmf", "pmf", "cdf", "sf", "logcdf", "logsf", "ppf"
_NO_COUNTERPART = "it uses a SciPy distribution that is none of `ppl.distributions`"


def _parsed(stage: Stage, family: Value, args: Any, kwargs: Any) -> tuple[str, Any]:
    """The family's name; and its shapes, `loc` and `scale`."""
    if not isinstance(family, Known) or not (
        name := stage.decide(counterparts.family_name, family)
    ):
        stage.refuse(_NO_COUNTERPART)
    try:
        shapes, *shifts = family.value._parse_args(*args, **kwargs)
    except TypeError:
        stage.refuse("it calls a SciPy distribution with the wrong arguments")
    return name, (shapes, *(Known(v) if isinstance(v, int) else v for v in shifts))


def _register(kind: Any, method: str) -> None:
    @built_in(getattr(kind, method))
    def _direct(c: Calls, family: Value, x: Value, /, *args: Value, **kwargs: Value) -> Value:
        name, (shapes, loc, scale) = _parsed(c.stage, family, args, kwargs)
        names = Known(name), Known(method)
        return c.stage.call(Known(stats_forms.evaluate), *names, x, loc, scale, *shapes)

    @compiled_form_of(getattr(_FROZEN[kind], method))
    def _of_frozen(frozen: Any, x: Any) -> Any:
        return getattr(frozen.dist, method)(x, *frozen.args, **frozen.kwds)


for _kind in _FROZEN:
    for _method in _METHODS:
        if hasattr(_kind, _method):
            _register(_kind, _method)


@built_in(stats.rv_continuous.__call__, stats.rv_continuous.freeze)
def _freeze(c: Calls, family: Value, /, *args: Value, **kwargs: Value) -> Value:
    """With all the attributes of SciPy's own object."""
    name, (shapes, _, _) = _parsed(c.stage, family, args, kwargs)
    row = stats_forms.FAMILIES[name]
    a, b = iteration.unpack(c.stage, c.stage.call(Known(row.support), *shapes))
    kind = _FROZEN[stats.rv_discrete if row.is_discrete else stats.rv_continuous]
    return values.struct(
        kind, args=values.sequence(args), kwds=Struct(dict, kwargs), dist=family, a=a, b=b
    )


def _frozen_vector(family: Any, *example: Any, names: tuple[str, ...]) -> Any:
    """The class of the family's frozen form. Python freezes it again from the fields so named."""
    kind = type(family(*example))
    BUILDERS[kind] = lambda fields: family(*(fields[name] for name in names))
    return kind


_NORMAL = _frozen_vector(stats.multivariate_normal, names=("mean", "_cov"))
_DIRICHLET = _frozen_vector(stats.dirichlet, [1], names=("alpha",))
_MULTINOMIAL = _frozen_vector(stats.multinomial, 1, [1], names=("n", "p"))


def _snapshot(stage: Stage, value: Value) -> Value:
    return as_known(stage, value) or arrays.copy(stage, value)


@built_in(type(stats.multivariate_normal).__call__)
def _freeze_normal(c: Calls, _: Value, mean: Value = values.NONE, cov: Value = values.ONE) -> Value:
    parts = c.stage.call(Known(stats_vector_forms.normal_parts), mean, cov)
    centre, whitener = iteration.unpack(c.stage, parts)
    return values.struct(_NORMAL, mean=centre, _cov=_snapshot(c.stage, cov), _whitener=whitener)


@built_in(type(stats.dirichlet).__call__)
def _freeze_dirichlet(c: Calls, _: Value, alpha: Value) -> Value:
    checked = c.stage.call(Known(stats_vector_forms.dirichlet_alpha), alpha)
    return values.struct(_DIRICHLET, alpha=checked)


@built_in(type(stats.multinomial).__call__)
def _freeze_multinomial(c: Calls, _: Value, n: Value, p: Value) -> Value:
    return values.struct(_MULTINOMIAL, n=_snapshot(c.stage, n), p=_snapshot(c.stage, p))


@built_in(as_distribution)
def _as_distribution(c: Calls, frozen: Value) -> Value:
    stage = c.stage
    if not values.types_of(frozen) <= {*_FROZEN.values()}:
        stage.refuse(_NO_COUNTERPART)
    if not isinstance(frozen, Struct):
        dist = stage.fold(as_distribution, frozen)
        return stage.refuse(_NO_COUNTERPART) if isinstance(dist.value, SciPyUnivariate) else dist

    def is_default(value: Value, default: int) -> bool:
        test = counterparts.is_default
        return isinstance(value, Known) and stage.decide(test, value, Known(default))

    given: Any = frozen.fields
    name, parsed = _parsed(stage, given["dist"], given["args"].items, given["kwds"].fields)
    if not (arguments := counterparts.arguments_for(name, parsed, is_default)):
        stage.refuse(_NO_COUNTERPART)
    return stage.call(Known(counterparts.counterpart), Known(name), *arguments)
