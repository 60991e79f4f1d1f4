"""Shows that what depends on the normal draws is affine in them, or says where it is not."""

from collections.abc import Container

from ppl.compiler._integration.dependence import Dependence
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir import ops
from ppl.compiler._ir.integrals import Condition, Noise, Reveal
from ppl.compiler._staging.stage import Stage

# For each variable, its coefficient. A test may leave it out.
Terms = list[tuple[ir.Var, ir.Expr]]
_BRANCHES = "the model, or a function that it calls, compares it with something or branches on it"


class NotAffine(Exception):
    """Its argument is what the model does."""


def terms_of(value: ir.Expr, dependent: Container[ir.Var]) -> Terms:
    """Raises `NotAffine`.

    2 * x - y / c   ->   [(x, 2), (y, -1 / c)]
    """

    def depends(own: ir.Expr) -> bool:
        return any(var in dependent for var in ir.variables_in(own))

    if not depends(value):
        return []
    if isinstance(value, ir.Var):
        return [(value, 1.0)]
    assert isinstance(value, ir.Apply)
    op, (first, *others) = value.op, value.operands
    a, b, c = [*(terms_of(own, dependent) for own in value.operands), [], []][:3]
    if op in (ops.MUL, ops.MULTIPLY_ADD) and a and b:
        raise NotAffine("the model multiplies it by a value that depends on such a draw too")
    if op is ops.DIV and b:
        raise NotAffine("the model divides by it")
    if op is ops.ADD or op is ops.SUB:
        return a + (b if op is ops.ADD else _times(b, -1.0))
    if op is ops.NEG:
        return _times(a, -1.0)
    if op in (ops.MUL, ops.MULTIPLY_ADD):
        return _times(a, others[0]) + _times(b, first) + c
    if op is ops.DIV:
        return _times(a, ops.DIV(1.0, others[0]))
    if op is ops.SELECT and not a:
        chosen: Terms = [(var, ops.SELECT(first, own, 0.0)) for var, own in b]
        return chosen + [(var, ops.SELECT(first, 0.0, own)) for var, own in c]
    if op in (*ops.COMPARISONS, ops.SELECT):
        raise NotAffine(_BRANCHES)
    name = "a special function" if op is ops.SPECIAL else f"`{op.name}`"
    raise NotAffine(f"the model applies {name} to it, which is not linear")


def require_affine(stage: Stage, dependence: Dependence) -> None:
    """Once the unused statements are gone. The first use in the model that is not is refused."""
    outermost = list(dependence.outermost(stage.body))
    for node in outermost:
        if isinstance(node, Condition) and node.scale in dependence.variables:
            dependence.refuse(node, "the scale of an observation depends on it")
        if type(node) is ir.Together:
            dependence.refuse(node, "it goes to a function that runs in Python")
        if ir.bodies(node):
            _refuse_branch(dependence, node)
        try:
            if isinstance(node, ir.Assign | ir.Store):
                terms_of(node.value, dependence.variables)
            elif not isinstance(node, Noise | Condition | Reveal | ir.Load | ir.Fresh):
                raise NotAffine("the model uses it in a way that is not linear")
        except NotAffine as error:
            dependence.refuse(node, str(error))


def _refuse_branch(dependence: Dependence, whole: ir.Statement) -> None:
    """A loop that some values would leave early depends on them as a whole."""
    tests = (own for own in ir.find(ir.If, whole) if dependence.name_in(ir.reads(own)))
    test = next((own for own in tests if ir.escaping_jumps(own)), None)
    sources = (own for own in ir.walk(whole) if test and test.test in ir.writes(own))
    dependence.refuse(next(sources, whole), _BRANCHES)


def _times(terms: Terms, factor: ir.Expr) -> Terms:
    return [(var, factor if own == 1.0 else ops.MUL(own, factor)) for var, own in terms]
