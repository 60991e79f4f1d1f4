"""The random numbers of a particle. They are counted as a task counts them, so the two agree."""

from typing import Any

from ppl.compiler import _abi as abi
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir import ops
from ppl.compiler._staging import scalars, strided
from ppl.compiler._staging.calls import Calls, built_in
from ppl.compiler._standins import values
from ppl.compiler._standins.values import Known, Scalar, Value
from ppl.distributions import variates
from ppl.numerics import Draws

RNG = Known(Draws(0))
# The key under which the number of this step's draws is held, like a name.
DRAWN = (RNG, "draws")
SLOT = ir.Var(int, "slot")
STREAM = ir.Var(int, "stream", control_cell=abi.STREAM)


def _register_draw(method: Any, transform: ops.Op) -> None:
    def translate(c: Calls, rng: Value) -> Value:
        stage = c.stage
        stage.env[DRAWN] = number = strided.add(stage, stage.env[DRAWN], values.ONE)
        stream = stage.compute(ops.BRANCH, STREAM, number)
        return stage.compute(transform, stage.compute(ops.LEAF, stream, SLOT))

    built_in(method)(translate)


def _register_sampler(function: Any, op: ops.Op, *kinds: type) -> None:
    """It is compiled once for all models: inlined, it would add seconds to each."""

    def translate(c: Calls, rng: Value, *parameters: Value) -> Value:
        stage, drawn = c.stage, ir.Var(int, "draws")
        numbers = [scalars.widened(stage, *pair) for pair in zip(parameters, kinds, strict=True)]
        call = op(STREAM, SLOT, *map(stage.atom, (stage.env[DRAWN], *numbers)))
        stage.emit(ir.Assign(value := ir.Var(call.kind), call, drawn))
        stage.env[DRAWN] = Scalar(drawn, frozenset([int]))
        return Scalar(value, frozenset([call.kind]))

    built_in(function)(translate)


_register_draw(Draws.uniform, ops.UNIFORM)
_register_draw(Draws.normal, ops.NORMAL)
_register_sampler(variates.log_gamma, ops.LOG_GAMMA, float)
_register_sampler(variates.binomial, ops.BINOMIAL, int, float)
_register_sampler(variates.poisson, ops.POISSON, float)
