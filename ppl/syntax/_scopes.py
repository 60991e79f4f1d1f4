"""Which nodes and names belong to a function, as opposed to the scopes nested in it."""

import ast
from collections.abc import Iterator

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_LEAVES = {ast.Name, ast.Constant, ast.Load, ast.Store}
SCOPES = (*_DEFINITIONS, ast.Lambda, *_COMPREHENSIONS)


def _evaluated_outside(node: ast.AST) -> Iterator[ast.AST]:
    """The parts of a nested scope that are evaluated in the scope around it."""
    if isinstance(node, _COMPREHENSIONS):
        yield node.generators[0].iter
    elif isinstance(node, ast.ClassDef):
        yield from (*node.decorator_list, *node.bases, *node.keywords)
    elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
        yield from getattr(node, "decorator_list", ())
        yield from filter(None, (*node.args.defaults, *node.args.kw_defaults))


def own_nodes(*roots: ast.AST) -> Iterator[ast.AST]:
    """`roots` and their descendants in the same scope, in source order."""
    pending = list(reversed(roots))
    while pending:
        node = pending.pop()
        yield node
        if isinstance(node, SCOPES):
            pending += reversed(list(_evaluated_outside(node)))
        elif type(node) not in _LEAVES:
            # `ast.iter_child_nodes` in line, which is where lowering spends most of its time.
            for field in reversed(node._fields):
                child = getattr(node, field, None)
                if type(child) is list:
                    pending += [item for item in child[::-1] if isinstance(item, ast.AST)]
                elif isinstance(child, ast.AST):
                    pending.append(child)


def bound_names(*roots: ast.AST) -> list[str]:
    """The names that `roots` bind in their own scope, in source order."""
    names: list[str | None] = []
    for node in own_nodes(*roots):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.append(node.id)
        elif isinstance(node, (*_DEFINITIONS, ast.ExceptHandler, ast.MatchAs, ast.MatchStar)):
            names.append(node.name)
        elif isinstance(node, ast.MatchMapping):
            names.append(node.rest)
        elif isinstance(node, ast.alias):
            names.append(node.asname or node.name.partition(".")[0])
        elif isinstance(node, _COMPREHENSIONS):
            names += [n.target.id for n in ast.walk(node) if isinstance(n, ast.NamedExpr)]
    return [name for name in names if name is not None]


def mentioned_names(*roots: ast.AST) -> set[str]:
    """Every variable that `roots` refer to in any way, in nested scopes too."""
    names = set(bound_names(*roots))
    for node in (node for root in roots for node in ast.walk(root)):
        if isinstance(node, ast.Name):
            names.add(node.id)
        elif isinstance(node, ast.Nonlocal):
            names.update(node.names)
    return names


def dotted_name(node: ast.AST) -> tuple[str, ...] | None:
    """`("np", "random", "rand")` for `np.random.rand`; None for any other kind of expression."""
    if isinstance(node, ast.Name):
        return (node.id,)
    if isinstance(node, ast.Attribute) and (owner := dotted_name(node.value)):
        return (*owner, node.attr)
    return None


def yields_in(body: list[ast.stmt]) -> list[ast.Yield | ast.YieldFrom]:
    """In the order of the text. A save file gives a place in a function by its position here."""
    found = [node for node in own_nodes(*body) if isinstance(node, ast.Yield | ast.YieldFrom)]
    return sorted(found, key=lambda node: (node.lineno, node.col_offset))
