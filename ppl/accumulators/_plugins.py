"""Turns an `accumulators=` argument into accumulators."""

from collections.abc import Callable, Iterable
from typing import Any

from ppl.accumulators._contract import Accumulator
from ppl.accumulators._likelihood import LogLikelihood, LogPrior
from ppl.accumulators._names import near_names
from ppl.accumulators._values import Values
from ppl.accumulators._watchers import PointwiseLogLikelihood, SiteCounts
from ppl.tasks import deep_copy

Plugins = Iterable[Accumulator | str]

_ENTRY_POINT_GROUP = "ppl.accumulators"
_BUILT_IN: dict[str, Callable[[], Accumulator]] = {
    kind.name: kind for kind in (PointwiseLogLikelihood, SiteCounts)
}


def resolve_plugins(given: Plugins) -> list[Accumulator]:
    """Copies of the caller's accumulators. One that replaces the log likelihood comes first."""
    if isinstance(given, str | Accumulator) or not isinstance(given, Iterable):
        raise TypeError(f"accumulators must be a list, as in accumulators=[{given!r}]")
    plugins = [_checked(_load(item) if isinstance(item, str) else item) for item in given]
    plugins.sort(key=lambda plugin: not isinstance(plugin, LogLikelihood))
    taken = {LogPrior.name, Values.name}
    if not (plugins and isinstance(plugins[0], LogLikelihood)):
        taken.add(LogLikelihood.name)
    for plugin in plugins:
        names = {plugin.name, *[LogLikelihood.name] * isinstance(plugin, LogLikelihood)}
        if clash := names & taken:
            raise ValueError(
                f"there are two accumulators named {min(clash)!r}; a run has one per name, "
                "and only a subclass of LogLikelihood replaces a built-in one"
            )
        taken |= names
    return [deep_copy(plugin, f"the accumulator {plugin.name!r}") for plugin in plugins]


def _load(name: str) -> Any:
    if name in _BUILT_IN:
        return _BUILT_IN[name]()
    from importlib.metadata import entry_points  # It is slow to import.

    offered = entry_points(group=_ENTRY_POINT_GROUP)
    matches = {point.value: point for point in offered.select(name=name)}
    if not matches:
        hint = near_names(name, [*_BUILT_IN, *sorted(offered.names)])
        raise ValueError(f"no accumulator named {name!r} is installed{hint}")
    if len(matches) > 1:
        raise ValueError(f"several packages offer an accumulator named {name!r}: {sorted(matches)}")
    loaded = matches.popitem()[1].load()
    return loaded if isinstance(loaded, Accumulator) else loaded()


def _checked(plugin: Any) -> Accumulator:
    if isinstance(plugin, type) and issubclass(plugin, Accumulator):
        raise TypeError(f"pass an instance of the accumulator, as in {plugin.__name__}()")
    if not isinstance(plugin, Accumulator):
        raise TypeError(f"expected an Accumulator or the name of an installed one, got {plugin!r}")
    if not isinstance(getattr(plugin, "name", None), str):
        raise TypeError(f'{type(plugin).__name__} needs a class attribute such as name = "mine"')
    return plugin
