"""Calls of `scipy.stats`. It is imported only once the user has imported that, which is slow."""

from typing import Any

from scipy import stats

from ppl.compiler._forms import stats_forms, stats_vector_forms  # noqa: F401 (it registers)
from ppl.compiler._staging import iteration, values
from ppl.compiler._staging.calls import Calls, built_in
from ppl.compiler._staging.stage import Stage
from ppl.compiler._staging.values import Known, Struct, Value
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
