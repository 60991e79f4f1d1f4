"""A digest for each function of a model, and for each global and class attribute that it reaches.

They hold in any process, so they leave out the order of sets and dicts, and what the model itself
changes, such as a counter or a cache.
"""

import collections
import dis
import functools
import hashlib
import operator
import re
import sys
from argparse import Namespace
from collections.abc import Collection
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from ppl.modeling import (
    MAPPINGS,
    PLAIN,
    SEQUENCES,
    Frozen,
    Key,
    Model,
    Reachable,
    Table,
    is_plain_table,
)
from ppl.storage._digests import blank_of, digest, digest_of_code
from ppl.syntax import nested_codes
from ppl.tasks import Scope, is_users, writes_in

# Deeper parts do not count, which also ends every cycle.
_DEEPEST = 32
_CHANGING = "changing"


def deep_digests(model: Model[Any], changed: Collection[tuple[int, Key]] = ()) -> dict[str, str]:
    """By `owner:name`. Whatever holds one of the parts that have `changed` is left out."""
    return _Digests(Reachable(model), changed).all()


class _Digests:
    def __init__(self, reachable: Reachable, changed: Collection[tuple[int, Key]]) -> None:
        self._reachable = reachable
        self._changed = set(changed)
        self._changed_objects = {holder for holder, key in changed if key[0] is Scope.PART}
        # Functions and classes stand in a digest as their labels, and get digests of their own.
        self._owners: list[tuple[str, Any]] = [("the model", reachable.function)]
        self._labels: dict[int, str] = {id(reachable.function): "the model"}
        self._uses = collections.Counter[str]()
        # With the object, to keep its id in use.
        self._known: dict[tuple[int, int], tuple[str, Any]] = {}

    def all(self) -> dict[str, str]:
        parts_of, found = self._reachable.parts_of, {}
        for name, value in self._reachable.arguments.items():
            # The digest of an argument covers plain data, which may be large.
            is_data = isinstance(value, (*MAPPINGS, *SEQUENCES, np.ndarray, Table))
            if not is_data or any(map(parts_of, parts_of(value).values())):
                found[f"the arguments:{name}"] = self._of(value)
        for label, owner in self._owners:
            if isinstance(owner, type):  # With what it inherits, so that an override is a change.
                bases = owner.__mro__[::-1]
                members = {key: (base, v) for base in bases for key, v in self._kept(base).items()}
            else:
                found |= {f"{label}:{name}": own for name, own in _of_code(owner).items()}
                parts = self._kept(owner).items()
                is_model = owner is self._reachable.function
                members = {k: (owner, v) for k, v in parts if is_model or k[0] is Scope.GLOBAL}
            for key, (holder, value) in members.items():
                found |= self._named(f"{label}:{key[1]}", holder, key, value)
        return {label: own for label, own in found.items() if own != _CHANGING}

    def _named(self, label: str, holder: Any, key: Key, value: Any) -> dict[str, str]:
        if type(value) is ModuleType and (parts := self._kept(value)):
            return {f"{label}.{k[1]}": self._of_part(value, k, v) for k, v in parts.items()}
        # The default of a dataclass's field has the name of a class attribute.
        return {label + "=" * (key[0] is Scope.PART): self._of_part(holder, key, value)}

    def _kept(self, holder: Any) -> dict[Key, Any]:
        parts, place_of_write = self._reachable.parts_of(holder), self._reachable.place_of_write
        is_frozen = isinstance(holder, Frozen)
        return {
            key: part
            for key, part in parts.items()
            if type(part) is not CodeType
            if is_frozen or not place_of_write(key, part) or _is_only_set(holder, key, part)
        }

    def _of_part(self, holder: Any, key: Key, part: Any, depth: int = _DEEPEST) -> str:
        is_changing = self._changed and (id(holder), key) in self._changed
        own = self._of(part, depth)
        return _CHANGING if is_changing else own

    def _of(self, value: Any, depth: int = _DEEPEST) -> str:
        if type(value) in PLAIN:
            text = ascii(value.item() if isinstance(value, np.generic) else value)
            return text if depth < _DEEPEST else digest(text)
        if not depth or id(value) in self._reachable.shared:
            return ""
        if (key := (id(value), depth)) not in self._known:
            self._known[key] = self._of_object(value, depth - 1), value
        return self._known[key][0]

    def _of_object(self, value: Any, depth: int) -> str:
        if isinstance(value, type):
            return digest(self._label(value, value.__name__) if is_users(value) else value.__name__)
        words = [self._head(value, parts := self._kept(value))]
        blank = blank_of(value) if isinstance(value, collections.defaultdict) else None
        for key, part in parts.items():
            if key[0] is Scope.GLOBAL or (blank and key[0] is Scope.ITEM and digest(part) == blank):
                continue
            is_numbered = key[0] is Scope.ITEM and isinstance(value, set | frozenset)
            name = "" if is_numbered else self._of(key[1], depth)
            if (own := self._of_part(value, key, part, depth)) == _CHANGING:
                self._changed_objects.add(id(value))
            words.append(f"{name}={own}")
        return _CHANGING if id(value) in self._changed_objects else _digest_of_words(words)

    def _head(self, value: Any, parts: dict[Key, Any]) -> str:
        """What its parts do not say."""
        if type(value) is FunctionType and is_users(value):
            return self._label(value, f"{value.__code__.co_name}()")
        if is_plain_table(value):
            return _digest_of_words([*map(ascii, value.items())])
        if isinstance(value, (*MAPPINGS, ModuleType)):
            return ""
        if isinstance(value, (*SEQUENCES, set, frozenset, np.ndarray)):
            shape = str(value.shape) if isinstance(value, np.ndarray) else ""
            return shape if any(scope is Scope.ITEM for scope, _ in parts) else digest(value)
        if isinstance(value, re.Pattern | operator.itemgetter | operator.attrgetter):
            return repr(value)
        if isinstance(value, MethodType | BuiltinMethodType):
            return str(getattr(value, "__name__", ""))
        is_opened = isinstance(value, SimpleNamespace | Namespace)
        is_opened |= any(type(name) is str for _, name in parts)
        return "" if is_opened and not isinstance(value, int | float | str) else digest(value)

    def _label(self, owner: Any, name: str) -> str:
        """The closures of one function have one label."""
        identity = id(getattr(owner, "__code__", owner) if type(owner) is FunctionType else owner)
        if (label := self._labels.get(id(owner)) or self._labels.get(identity)) is None:
            self._uses[name] += 1
            label = self._labels[identity] = name + f" {self._uses[name]}" * (self._uses[name] > 1)
            self._owners.append((label, owner))
        return label


def _is_only_set(holder: Any, key: Key, part: Any) -> bool:
    """Whether an attribute is data, though some code sets one of its name.

    A cache or a counter is a container, or is read by a method of its own class that sets it.
    """
    if key[0] is not Scope.INSTANCE or isinstance(part, dict | list | set):
        return False
    members = (member for base in type(holder).__mro__ for member in vars(base).values())
    functions = (getattr(member, "fget", member) for member in members)
    return not any(
        _reads(code, key[1]) and any(write[:2] == key for write in writes_in(code))
        for code in (own.__code__ for own in functions if type(own) is FunctionType)
    )


@functools.lru_cache(maxsize=1024)
def _reads(code: CodeType, name: str) -> bool:
    """As an attribute, or by its name, as `hasattr` does."""
    steps = dis.get_instructions(code)
    return any(step.argval == name and step.opname.startswith("LOAD_") for step in steps)


def _digest_of_words(words: list[str]) -> str:
    return hashlib.sha256(" ".join(sorted(words)).encode()).hexdigest()[:32]


def _of_code(function: Any) -> dict[str, str]:
    """With no source, the bytecode stands in, for one version of Python."""
    if type(function) is not FunctionType:
        return {}
    if own := digest_of_code(function, with_decorators=True):
        return {"<source>": own}
    steps = [
        (step.opname, step.argval if step.opcode in dis.hasconst else step.argrepr)
        for code in nested_codes(function.__code__)
        for step in dis.get_instructions(code)
        if step.opname not in ("NOP", "EXTENDED_ARG") and not step.argrepr.startswith("to ")
    ]
    return {"<bytecode {}.{}>".format(*sys.version_info): digest(steps)}
