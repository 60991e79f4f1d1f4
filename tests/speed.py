"""Marks for the tests that `make test` leaves to `make test-all`.

A feature keeps at least one test with no mark. What takes time is a long statistical run, a new
process (a second or two), and a model that no other test compiles (half a second).
"""

import inspect

import pytest

slow = pytest.mark.slow


def slow_if(condition):
    """Marks some cases of a test as slow. The `condition` names the parameters that it needs.

    For example, `@slow_if(lambda engine, size: engine == "tasks" and size > 100)`.
    """
    return pytest.mark.slow_if.with_args(condition)


def mark_slow_cases(item):
    for mark in list(item.iter_markers("slow_if")):
        (condition,) = mark.args
        names = inspect.signature(condition).parameters
        if condition(*(item.callspec.params[name] for name in names)):
            item.add_marker(slow)
