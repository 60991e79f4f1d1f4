"""Stands for `scipy.special`, which takes longer to import than all of `ppl`, until it is used."""

import importlib
from typing import Any


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    return globals().setdefault(name, getattr(importlib.import_module("scipy.special"), name))
