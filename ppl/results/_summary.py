"""The table that `Result.summary` prints."""

from collections import defaultdict

import numpy as np

from ppl.accumulators._names import Name, base_of
from ppl.numerics import Array
from ppl.results._mixing import mixing
from ppl.results._paths import Column, Paths
from ppl.results._statistics import Weighted

_LEVELS = np.array([0.05, 0.5, 0.95])
_HEADER = ["", "mean", "sd", "5%", "50%", "95%"]
_MOST_ROWS_PER_NAME = 8
# Looser than the 1.01 to aim for, which the worst of many sites exceeds by chance.
_MOST_RHAT, _LEAST_DRAWS = 1.05, 100

# A site, and the index of an element of its value.
_Member = tuple[Name, tuple[int, ...]]


class Summary(str):
    """Text that a prompt or a notebook shows as it is, without quotes."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


def summarise(heading: str, paths: Paths, weights: Array, chains: int | None) -> Summary:
    families: defaultdict[str, list[_Member]] = defaultdict(list)
    diagnostics: dict[_Member, Array] = {}
    for name in paths.names():
        values = paths.weighted(name, weights)[0].values
        if values.dtype.kind in "biuf":
            families[base_of(name)] += (own := [(name, i) for i in np.ndindex(values.shape[1:])])
            if chains:
                figures = mixing(paths.column(name), len(weights), chains)
                diagnostics |= {member: figures[:, *member[1]] for member in own}
    rows = [_HEADER + ["R-hat", "ESS"] * bool(chains)]
    for members in families.values():
        members.sort(key=lambda member: _indices(*member))
        shown, hidden = _MOST_ROWS_PER_NAME // 2, len(members) - _MOST_ROWS_PER_NAME
        for position, member in enumerate(members):
            if hidden <= 1 or not shown <= position < shown + hidden:
                rows.append(
                    _row(member, *paths.weighted(member[0], weights), diagnostics.get(member))
                )
            elif position == shown:
                rows.append([f"({hidden} more)"])
    widths = [max(len(row[i]) for row in rows if len(row) > i) for i in range(len(rows[0]))]
    lines = [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], [*widths[1:], 0])]).rstrip()
        for row in rows
    ]
    return Summary("\n".join([heading, *(lines if families else []), *_verdict(diagnostics)]))


def _verdict(diagnostics: dict[_Member, Array]) -> list[str]:
    """On all sites, also those that the table leaves out."""
    known = {member: pair for member, pair in diagnostics.items() if not np.isnan(pair).any()}
    if not known:
        return ["No site has changed often enough to tell how the chains mix."] * bool(diagnostics)
    worst, least = max(known, key=lambda m: known[m][0]), min(known, key=lambda m: known[m][1])
    rhat, ess = known[worst][0], known[least][1]
    has_mixed = rhat <= _MOST_RHAT and ess >= _LEAST_DRAWS
    return [
        f"Highest R-hat {rhat:.2f} ({_label(*worst)}), lowest ESS {ess:,.0f} ({_label(*least)})"
        + ("." if has_mixed else ": not mixed. Use more warmup, draws or particles, or init.")
    ]


def _label(name: Name, element: tuple[int, ...]) -> str:
    indices = _indices(name, element)
    return base_of(name) + (str(list(indices)) if indices else "")


def _indices(name: Name, element: tuple[int, ...]) -> tuple[int, ...]:
    return (*(() if isinstance(name, str) else name[1:]), *element)


def _row(member: _Member, column: Column, weights: Array, diagnostics: Array | None) -> list[str]:
    sample = Weighted(Column(column.slots, np.moveaxis(column.values, 0, -1)[member[1]]), weights)
    figures = [sample.mean(), sample.std(), *sample.quantile(_LEVELS)]
    row = [_label(*member), *(f"{float(figure):.4g}" for figure in figures)]
    if diagnostics is not None:
        rhat, ess = diagnostics
        row += ["-", "-"] if np.isnan(ess) else [f"{rhat:.2f}", f"{ess:,.0f}"]
    return row + [f"(probability {sample.probability:.3g})"] * (sample.probability < 1 - 1e-9)
