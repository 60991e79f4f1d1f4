"""Each mistake gives an error that says what it is, and where. `# <-` marks the line to blame."""

import gc
import inspect
import math

import numpy as np
import pytest

from ppl import SMC, ModelError, SiteCounts, factor, model, observe, record, sample
from ppl.distributions import Distribution, Normal, Poisson
from tests.models import location

MISTAKES = []


def says(pattern):
    return lambda function: MISTAKES.append(pytest.param(function, pattern, id=function.__name__))


def helper():
    yield observe(Normal(0, 1), 0.0)


def plain_helper():
    observe(Normal(0, 1), 0.0)  # <-


@says(r'Normal needs scale > 0, got -0.5\n  at step 2, site \("x", 2\), ')
def bad_parameter():
    for t in range(3):
        x = yield sample(("x", t), Normal(0.0, 1.5 - t))  # <-
        yield observe(Normal(x, 1), 0.0)


@says(r'Poisson needs rate >= 0, got -1\n  at step 0, site "count"')
def bad_parameter_of_an_observation():
    yield observe(Poisson(-1), 2, name="count")  # <-


@says("write `yield observe")
def forgotten_observe():
    x = yield sample("x", Normal(0, 1))
    observe(Normal(x, 1), 0.0)  # <-


@says("write `yield factor")
def no_yield_at_all():
    factor(1.0)  # <-


@says('write `yield sample\\("x"')
def forgotten_sample_in_arithmetic():
    x = sample("x", Normal(0, 1))
    yield factor(2 * x)  # <-


@says('write `yield sample\\("x"')
def forgotten_sample_as_a_parameter():
    x = sample("x", Normal(0, 1))
    yield observe(Normal(x, 1), 0.0)  # <-


@says('write `yield sample\\("x"')
def forgotten_sample_in_a_condition():
    if sample("x", Normal(0, 1)):  # <-
        yield factor(1.0)


@says(r"write `yield from location\(...\)`")
def forgotten_submodel():
    yield factor(0.0)
    location([1.0])  # <-


@says(r"write `yield from helper\(...\)`")
def forgotten_helper_with_an_unused_result():
    _ = helper()  # <-
    yield factor(0.0)


@says(r"write `yield from helper\(...\)`")
def forgotten_helpers_in_a_comprehension():
    [helper() for _ in range(2)]  # <-
    yield factor(0.0)


@says(r"needs `yield from location\(...\)`")
def yield_without_from():
    yield location([1.0])  # <-


@says(r'yield sample\("name", Normal')
def bare_distribution():
    yield Normal(0, 1)  # <-


@says('"x" is used twice')
def repeated_name():
    for _ in range(2):
        yield sample("x", Normal(0, 1))  # <-


@says('"x" is used twice')
def record_over_a_sample():
    yield sample("x", Normal(0, 1))
    yield record("x", 1.0)  # <-


@says(r"shape \(3,\).* shape \(3, 1\)")
def silent_broadcast():
    yield observe(Normal(np.zeros(3), 1), np.zeros((3, 1)))  # <-


class Unsummed(Distribution):
    def log_prob(self, x):
        return -((x - np.zeros(3)) ** 2)


@says(r"one number, got shape \(3, 3\)")
def silent_broadcast_in_a_users_distribution():
    yield observe(Unsummed(), np.zeros((3, 1)))  # <-


@says("can only be observed")
def no_draw():
    yield sample("x", Unsummed())  # <-


@says("factor needs one number")
def factor_of_an_array():
    yield factor(np.zeros(2))  # <-


@says("distribution first")
def swapped_arguments():
    yield observe(0.0, Normal(0, 1))  # <-


@says("copy it first")
def write_to_a_default(table=np.zeros(2)):  # noqa: B008
    table[0] = yield sample("x", Normal(0, 1))  # <-


def marked_line(function):
    lines, first = inspect.getsourcelines(function)
    return first + next(k for k, line in enumerate(lines) if "# <-" in line)


@pytest.mark.parametrize(("function", "pattern"), MISTAKES)
@pytest.mark.parametrize(
    "run", [lambda m: m.evaluate(), lambda m: SMC(m, particles=3).run()], ids=["evaluate", "SMC"]
)
def test_a_mistake_is_named_with_its_line(function, pattern, run):
    with pytest.raises(ModelError, match=pattern) as caught:
        run(model(function)())
    assert str(caught.value).endswith(f"test_errors.py line {marked_line(function)}")


def test_a_request_dropped_in_a_plain_helper():
    @model
    def outer():
        plain_helper()
        yield observe(Normal(0.0, 1.0), 0.0)

    with pytest.raises(
        ModelError, match=f"unless it is yielded.*\n.*line {marked_line(plain_helper)}"
    ):
        outer().evaluate()


@pytest.mark.parametrize(
    "make", [lambda: sample("x", Normal(0, 1)), lambda: (1, location([1.0])), helper]
)
def test_returning_something_that_never_ran(make):
    @model
    def outer():
        yield factor(0.0)
        return make()

    with pytest.raises(ModelError, match="does nothing unless"):
        outer().evaluate()


def test_a_submodel_dropped_in_a_plain_helper():
    def forgets():
        location([1.0])

    with pytest.raises(ModelError, match="yield from location"):
        model(lambda: forgets())().evaluate()


def test_the_site_of_a_bad_parameter_has_its_prefix():
    with pytest.raises(ModelError, match=r'site \("a.x", 2\)'):
        model(MISTAKES[0].values[0])().prefixed("a").evaluate()


def test_one_submodel_twice_needs_a_prefix():
    @model
    def twice():
        yield from location([1.0])
        yield from location([2.0])

    with pytest.raises(ModelError, match=r'"x" is used twice.*prefixed'):
        twice().evaluate()


def test_an_object_with_a_method_of_a_model_is_no_submodel():
    class Label:
        def prefixed(self, prefix):
            return prefix

    @model
    def labelled():
        yield factor(0.0)
        return Label()

    assert labelled().evaluate().returned.prefixed("a") == "a"


def test_a_model_can_catch_a_bad_parameter():
    @model
    def careful():
        try:
            yield observe(Normal(0.0, -1.0), 0.0)
        except ModelError:
            yield factor(-math.pi)

    assert careful().evaluate().log_likelihood == -math.pi


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: SMC(location), "has not been called"),
        (lambda: location.evaluate(), "has not been called"),
        (lambda: SMC(helper()), "put @model above"),
        (lambda: location(), r"location\(\): missing a required argument: 'y'"),
        (lambda: location([1]).condition([1.0]), "dict from names"),
        (
            lambda: location([1]).evaluate({("x", 0.5): 1.0}),
            "ints or strings",
        ),
        (lambda: location(iter([1])), "iterator"),
        (lambda: location([1]).evaluate().accumulated(SiteCounts), "`name` of an accumulator"),
    ],
)
def test_wrong_arguments(call, message):
    with pytest.raises(TypeError, match=message):
        call()


@pytest.mark.parametrize("in_a_generator", [False, True])
def test_a_run_is_not_blamed_for_a_request_that_an_earlier_one_left(in_a_generator):
    def holding():
        request = sample("stale", Normal(0, 1))
        yield None
        yield request

    @model
    def collecting():
        gc.collect()
        yield observe(Normal(0, 1), 0.0)

    gc.collect()
    gc.disable()
    try:
        # A cycle, as the traceback of a failed run is.
        left = [holding()]
        next(left[0])
        left += [left] if in_a_generator else [left, next(left.pop())]
        del left
        info = collecting().evaluate({})
    finally:
        gc.enable()
    assert info.log_likelihood == pytest.approx(Normal(0, 1).log_prob(0.0))
