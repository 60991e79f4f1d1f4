"""The random numbers of a particle. They are counted as a task counts them, so the two agree."""

from typing import Any

from ppl.compiler import _abi as abi
from ppl.compiler._ir import nodes as ir
from ppl.compiler._staging import scalars, strided
from ppl.compiler._staging.calls import Calls, built_in
from ppl.compiler._staging.precomputation import Known
from ppl.compiler._staging.stage import Stage
from ppl.compiler._staging.values import ONE, Scalar, Value
from ppl.distributions import _variates
from ppl.numerics import Draws

RNG = Known(Draws(0))
# The key under which the number of this step's draws is held, like a name.
DRAWN = (RNG, "draws")
SLOT = ir.Var(int, "slot")
_STREAM = ir.Var(int, "stream", f"control[{abi.STREAM}]")


def _next(stage: Stage, transform: str, cost: ir.Cost) -> Value:
    stage.env[DRAWN] = number = strided.add(stage, stage.env[DRAWN], ONE)
    stream = stage.compute(int, "branch({0}, {1})", _STREAM, number)
    bits = stage.compute(int, "leaf({0}, {1})", stream, SLOT)
    return stage.compute(float, f"{transform}({{0}})", bits, cost=cost)


@built_in(Draws.uniform)
def _uniform(c: Calls, rng: Value) -> Value:
    return _next(c.stage, "uniform_from", ir.Cost.VECTOR)


@built_in(Draws.normal)
def _normal(c: Calls, rng: Value) -> Value:
    return _next(c.stage, "normal_from", ir.Cost.SCALAR)


def _register_sampler(function: Any, result: type, *kinds: type) -> None:
    """It is compiled once for all models: inlined, it would add seconds to each."""

    def translate(c: Calls, rng: Value, *parameters: Value) -> Value:
        stage, value, drawn = c.stage, ir.Var(result), ir.Var(int, "draws")
        numbers = [
            scalars.widened(stage, p, kind) for p, kind in zip(parameters, kinds, strict=True)
        ]
        operands = _STREAM, SLOT, *map(stage.atom, (stage.env[DRAWN], *numbers))
        kinds_in_order = (int, int, int, *kinds)
        fields = ", ".join(ir.cast(k).replace("0", str(i)) for i, k in enumerate(kinds_in_order))
        text = f"draw_{function.__name__}({fields})"
        stage.emit(ir.Assign((value, drawn), text, operands, ir.Cost.UNSAFE))
        stage.env[DRAWN] = Scalar(drawn, frozenset([int]))
        return Scalar(value, frozenset([result]))

    built_in(function)(translate)


_register_sampler(_variates.log_gamma, float, float)
_register_sampler(_variates.binomial, int, int, float)
_register_sampler(_variates.poisson, int, float)
