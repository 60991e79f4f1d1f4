"""The draws of a program with `quasi=True`. It is imported at their first use."""

from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir import ops
from ppl.compiler._ir.nodes import Cost
from ppl.compiler._ir.ops import Op
from ppl.compiler._staging.stage import Stage
from ppl.compiler._standins.values import Value
from ppl.numerics import sobol

POINT = Op("sobol_point", {(int, int): int}, Cost.SCALAR, sobol.point)
SCRAMBLED = Op("scrambled", {(int,) * 4: int}, Cost.POLYNOMIAL, sobol.scrambled)
NORMAL_QUANTILE = Op("normal_quantile", {(float,): float}, Cost.POLYNOMIAL, sobol.normal_quantile)


def draw(stage: Stage, is_normal: bool, number: Value, stream: Value, slot: ir.Var) -> Value:
    """As `QuasiDraws` does."""
    point, seed = stage.compute(POINT, number, slot), stage.compute(ops.BRANCH, stream, -1)
    bits = stage.compute(SCRAMBLED, point, number, seed, stage.compute(ops.LEAF, stream, slot))
    uniform = stage.compute(ops.UNIFORM, bits)
    return stage.compute(NORMAL_QUANTILE, uniform) if is_normal else uniform
