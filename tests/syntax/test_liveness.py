import ast

import pytest

from ppl.syntax import live_across


@pytest.mark.parametrize(
    ("source", "live"),
    [
        ("a = 1\nb = yield a\nreturn b + c", "c"),
        ("yield\na = 1\nreturn a", ""),
        ("yield\na += 1", "a"),
        ("yield\ndel a", "a"),
        ("yield\nif c: a = 1\nreturn a", "ac"),
        ("for a in it:\n b = c\n yield\n c = a", ["a", "it"]),
        ("while c:\n yield\n break\n a\nelse: b", ""),
        ("try:\n a = yield\nexcept: a", "a"),
        ("try:\n yield\n return\nfinally: a", "a"),
        ("for x in ():\n try: break\n finally: yield\na", "a"),
        ("with b:\n a = yield\na", "a"),
        ("yield\nc and (a := 1)\na", "ac"),
        ("yield\nf = lambda: a", "a"),
        ("yield\nshared = 1", ["shared"]),
    ],
)
def test_what_is_live_across_the_yield(source, live):
    across = live_across(ast.parse(source).body, captured=frozenset(["shared"]))
    (found,) = [
        names
        for node, names in across.items()
        if isinstance(getattr(node, "value", None), ast.Yield)
    ]
    assert found == set(live)
