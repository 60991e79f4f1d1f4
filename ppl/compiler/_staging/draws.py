"""The random numbers of a particle. They are counted as a task counts them, so the two agree."""

from typing import Any

from ppl.compiler import _abi as abi
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir import ops
from ppl.compiler._ir.integrals import Noise
from ppl.compiler._refusals import cannot_integrate
from ppl.compiler._staging import scalars, strided
from ppl.compiler._staging.calls import Calls, built_in
from ppl.compiler._standins import values
from ppl.compiler._standins.values import Known, Scalar, Value
from ppl.distributions import count_variates, log_large_binomial, log_large_poisson, variates
from ppl.numerics import Draws, intrinsics

NOT_NORMAL = "its distribution is no `Normal` or `MultivariateNormal`, and not discrete"
RNG = Known(Draws(0))
# The key under which the number of this step's draws is held, like a name.
DRAWN = (RNG, "draws")
# The same for the observations and factors that it has shown.
POINTS = (RNG, "points")
SLOT = ir.Var(int, "slot")
STREAM = ir.Var(int, "stream", control_cell=abi.STREAM)

STEP = Scalar(ir.Var(int, "step", control_cell=abi.STEP), frozenset([int]))
WANTS_PRIOR = Scalar(ir.Var(bool, "wants_prior", control_cell=abi.WANTS_PRIOR), frozenset([bool]))
# The observations to draw, as a `Drawn`.
POINTS_DRAWN = ir.Var(int, "points_drawn", control_cell=abi.DRAWN)


def _register_draw(method: Any, transform: ops.Op) -> None:
    def translate(c: Calls, rng: Value) -> Value:
        stage = c.stage
        if (name := stage.noise_for) is not None:
            if transform is not ops.NORMAL:
                raise cannot_integrate(name, NOT_NORMAL, stage.location)
            stage.emit(Noise(noise := ir.Var(float)))
            return Scalar(noise, frozenset([float]))
        stage.env[DRAWN] = number = strided.add(stage, stage.env[DRAWN], values.ONE)
        stream = stage.compute(ops.BRANCH, STREAM, number)
        if stage.plan.is_quasi:
            from ppl.compiler._staging import quasi_draws

            return quasi_draws.draw(stage, transform is ops.NORMAL, number, stream, SLOT)
        return stage.compute(transform, stage.compute(ops.LEAF, stream, SLOT))

    built_in(method)(translate)


def _register_part(function: Any, op: ops.Op, is_inlined_for_gradients: bool = False) -> None:
    def translate(c: Calls, *numbers: Value) -> Value:
        floats: list[Value] = [scalars.widened(c.stage, x, float) for x in numbers]
        if is_inlined_for_gradients and c.stage.plan.density:
            return c.inline(Known(function), floats, {})
        return c.stage.compute(op, *floats)

    built_in(function)(translate)


_register_draw(Draws.uniform, ops.UNIFORM)
_register_draw(Draws.normal, ops.NORMAL)
_register_part(variates.log_gamma_from, ops.LOG_GAMMA)
_register_part(count_variates.count_from, ops.COUNT)
_register_part(intrinsics.multiply_add, ops.MULTIPLY_ADD)
_register_part(log_large_poisson, ops.LARGE_POISSON, is_inlined_for_gradients=True)
_register_part(log_large_binomial, ops.LARGE_BINOMIAL, is_inlined_for_gradients=True)
