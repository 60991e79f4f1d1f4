"""Turns an unchanged `@model` into Numba code over all particles."""

from ppl.compiler._explain import Explanation, explain

__all__ = ["Explanation", "explain"]
