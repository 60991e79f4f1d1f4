"""Tells one model and its data from another, in any process and any release."""

from collections.abc import Collection
from typing import Any

from ppl.accumulators import Accumulator, LogLikelihood
from ppl.errors import SaveFileError
from ppl.modeling import Inventory, Key, Model, Prefix, attributes_of
from ppl.storage._deep_digests import deep_digests
from ppl.storage._digests import digest, digest_of_code, digest_of_labels
from ppl.storage._section import Section

# It starts the labels of `deep_digests`. The first release digested `Inventory.constants` instead.
_DEEP = "deep "
# It ends the label for the index of an argument, which older files do not have.
_LABELS = " labels"


def identity_of(model: Model[Any], inventory: Inventory) -> dict[str, Any]:
    given: list[Any] = [
        h.prefix if isinstance(h, Prefix) else (h.observed, h.given._values)
        for h in model._handlers
    ]
    given += [("integrated", model._integrated)] * bool(model._integrated)
    labels = {name: digest_of_labels(value) for name, value in inventory.arguments.items()}
    return {
        "name": model.__name__,
        "code": {label: digest_of_code(f) for label, f in inventory.functions.items()},
        "arguments": {name: digest(value) for name, value in inventory.arguments.items()}
        | {name + _LABELS: own for name, own in labels.items() if own},
        "given": digest(given),
    }


def constants_of(model: Model[Any]) -> dict[str, str]:
    return {_DEEP + label: own for label, own in deep_digests(model).items()}


def without_changed(
    constants: dict[str, str], model: Model[Any], changed: Collection[tuple[int, Key]]
) -> dict[str, str]:
    """What the model was seen to change is no constant."""
    if not changed:
        return constants
    kept = {_DEEP + label for label in deep_digests(model, changed)}
    return {k: own for k, own in constants.items() if k in kept}


def changed_constant(theirs: dict[str, Any], own: dict[str, str]) -> str | None:
    label = _first_difference(theirs, own) or ""
    owner, _, name = label.removeprefix(_DEEP).rpartition(":")
    if name.startswith("<"):
        return f"the code of {owner}"
    return f"`{name.rstrip('=')}` in {owner}" if name else None


def require_same(saved: Section, own: dict[str, Any], inventory: Inventory) -> None:
    if label := _first_difference(saved["code"].entries, own["code"]):
        name = saved.get("name", str)
        raise SaveFileError(
            f"the file was saved from another model, {name}, and not from {own['name']}"
            if name != own["name"]
            else f"the file was saved from another model: the code of {label} has changed"
        )
    if label := _first_difference(saved["arguments"].entries, own["arguments"]):
        what = (
            f"the argument `{label}`. To add data to a saved run, use a Stream, with SMC or SMC2; "
            "other samplers start again, and chains can take `init`"
        )
        if label.endswith(_LABELS):
            what = f"the index, names or categories of the argument `{label.removesuffix(_LABELS)}`"
    elif saved.get("given", str) != own["given"]:
        what = "the conditioned or fixed values, or the prefix"
    elif not (what := _changed_since(saved, inventory) or ""):
        return
    if what.startswith("the code"):
        raise SaveFileError(f"the file was saved from another model: {what} has changed")
    raise SaveFileError(f"the file was saved with other data: there is a difference in {what}")


def is_of_first_release(saved: Section) -> bool:
    return not any(label.startswith(_DEEP) for label in saved["constants"].entries)


def _changed_since(saved: Section, inventory: Inventory) -> str | None:
    theirs = saved["constants"].entries
    if not is_of_first_release(saved):
        return changed_constant(theirs, constants_of(inventory.model))
    return changed_constant(theirs, {k: digest(value) for k, value in inventory.constants.items()})


def _first_difference(theirs: dict[str, Any], own: dict[str, Any]) -> str | None:
    """Entries that only one side has follow from a difference in those that both have."""
    pairs = ((label, value, own.get(label)) for label, value in theirs.items())
    return next((label for label, a, b in pairs if a is not None and b and str(a) != b), None)


def plugin_identities(plugins: list[Accumulator]) -> list[dict[str, Any]]:
    """The settings count for the one that sets the weights."""
    return [
        {
            "name": plugin.name,
            "class": type(plugin).__name__,
            "settings": digest(attributes_of(plugin))
            if isinstance(plugin, LogLikelihood)
            else None,
        }
        for plugin in plugins
    ]


def require_same_plugins(saved: list[Section], own: list[dict[str, Any]]) -> None:
    theirs, mine = [part.get("class", str) for part in saved], [entry["class"] for entry in own]
    if theirs != mine:
        raise SaveFileError(
            f"the run had the accumulators {theirs}, and was given {mine}; pass the same ones, as "
            "in load(path, model, accumulators=[...])"
        )
    for part, entry in zip(saved, own, strict=True):
        if part.optional("settings", part.get, str) != entry["settings"]:
            raise SaveFileError(f"the run's accumulator {entry['class']} had other settings")
