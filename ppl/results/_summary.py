"""The table that `Result.summary` gives, as text and for a notebook."""

import html
import math
import re
import textwrap
from collections.abc import Iterator, Sequence
from typing import Self, TypeVar

import numpy as np

from ppl.accumulators import Name
from ppl.results._diagnostics import Diagnostics
from ppl.results._sites import Element, SiteView, is_optional
from ppl.results._statistics import Weighted

T = TypeVar("T")

_LEVELS = np.array([0.05, 0.5, 0.95])
_HEADER = ["", "mean", "sd", "5%", "50%", "95%"]
_MOST_ROWS_PER_NAME, _MOST_ROWS, _MOST_NAMES = 8, 40, 30
_LINE_LENGTH = 88
# In characters. A constant that is no longer is shown in full.
_LONGEST_CONSTANT = 14


class Summary(str):
    """Text that a prompt shows without quotes, and a notebook as a table."""

    _html: str

    @classmethod
    def of(cls, heading: str, rows: list[list[str]], verdict: list[str]) -> Self:
        paragraphs = [textwrap.fill(paragraph, _LINE_LENGTH) for paragraph in verdict]
        summary = cls("\n".join([heading, *_as_lines(rows), *paragraphs]))
        first, *rest = [f"<p>{html.escape(text)}</p>" for text in (heading, *verdict)]
        summary._html = "".join(["<div>", first, _as_html(rows), *rest, "</div>"])
        return summary

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self._html


def table(
    sites: SiteView, families: dict[str, list[Name]], diagnostics: Diagnostics, is_whole: bool
) -> tuple[list[list[str]], list[str]]:
    """Unless it `is_whole`, long runs of rows lose their middles, and rare sites share a line.

    It also gives the labels of the rows that are angles on both sides of pi.
    """
    groups: dict[str, list[Name]] = {}
    for base, family in families.items():
        # Names such as "x1" and "x2" are a family too.
        groups.setdefault(re.sub(r"\d+", "0", base), []).extend(family)
    most = min(max(_MOST_ROWS // max(len(groups), 1), 2), _MOST_ROWS_PER_NAME)
    rows, wrapped = [], []
    for members in ends(list(groups.values()), None if is_whole else _MOST_NAMES):
        if isinstance(members, int):
            rows.append([f"({members:,} more names)"])
            continue
        hidden = {s for s in sites.rare(members) if not (is_whole and sites.probability(s))}
        elements = [e for site in members if site not in hidden for e in sites.elements(site)]
        for member in ends(elements, None if is_whole else most):
            if isinstance(member, int):
                rows.append([f"({member:,} more)"])
                continue
            rows.append(_row(sites, member, sample := sites.sample_of(member), diagnostics))
            wrapped += rows[-1][:1] * sample.wraps()
        if hidden:
            rows.append([_rare_line(sites, [site for site in members if site in hidden])])
    return [[*_HEADER, *diagnostics.header, ""], *rows] if rows else [], wrapped


def ends(items: Sequence[T], most: int | None) -> Iterator[T | int]:
    """The first and last items, with the number of the others between them."""
    if most is None or len(items) <= most + 1:
        return iter(items)
    half = most // 2
    return iter([*items[:half], len(items) - 2 * half, *items[-half:]])


def _rare_line(sites: SiteView, rare: list[Name]) -> str:
    highest, label = max(map(sites.probability, rare)), sites.label(Element(rare[0]))
    others = f" and {len(rare) - 1:,} more" * (len(rare) > 1)
    bound = "at most " * (len(rare) > 1 and highest > 0)
    return f"({label}{others}: probability {bound}{highest:.2g})"


def _row(
    sites: SiteView, element: Element, sample: Weighted, diagnostics: Diagnostics
) -> list[str]:
    with np.errstate(invalid="ignore", over="ignore"):
        figures = [sample.mean(), sample.std(), *sample.quantile(_LEVELS)]
        if len(sample.values) and not np.ptp(sample.values):  # Or rounding shows in both.
            figures[:2] = sample.values[0], np.zeros(())
        elif len(sample.values) and np.abs(sample.values - 1).max() < 1e-15:
            figures = [np.array(own) for own in (1, 0, 1, 1, 1)]  # As in a correlation matrix.
    notes = ["!"] * diagnostics.is_doubtful(element)
    notes += [f"(probability {sample.probability:.3g})"] * is_optional(sample.probability)
    mean, sd, *quantiles = map(float, figures)
    # The quantiles show the bulk, where heavy tails inflate the standard deviation.
    bulk = (quantiles[-1] - quantiles[0]) / 3 or sd
    cells = [rounded(mean, sd), rounded(sd, sd), *(rounded(own, bulk) for own in quantiles)]
    return [sites.label(element), *cells, *diagnostics.cells(element), " ".join(notes)]


def rounded(figure: float, spread: float) -> str:
    """With at least four digits, and down to the second digit of the `spread`."""
    digits = 4
    if not spread and len(f"{figure:.15g}") <= _LONGEST_CONSTANT:
        digits = 15
    elif 0 < spread < math.inf and 0 < abs(figure) < math.inf:
        needed = 2 + math.floor(math.log10(abs(figure))) - math.floor(math.log10(spread))
        digits = min(max(needed, digits), 17)
    is_whole = 10**digits - 0.5 <= abs(figure) < 1e9
    return f"{figure:.0f}" if is_whole else f"{figure:.{digits}g}"


def _as_lines(rows: list[list[str]]) -> Iterator[str]:
    full = [row for row in rows if len(row) > 1]
    widths = [max(map(len, column)) for column in zip(*full, strict=True)]
    for label, *cells in rows:
        aligned = map(str.rjust, cells, [*widths[1:-1], 0])
        yield "  ".join([label.ljust(widths[0]), *aligned]).rstrip()


def _as_html(rows: list[list[str]]) -> str:
    def line(row: list[str], tag: str) -> str:
        label, *cells = map(html.escape, row)
        rest = "".join(f"<{tag}>{cell}</{tag}>" for cell in cells)
        span = f' colspan="{len(rows[0])}"' * (not cells)
        return f'<tr><th style="text-align:left"{span}>{label}</th>{rest}</tr>'

    if not rows:
        return ""
    body = "".join(line(row, "td") for row in rows[1:])
    return f"<table><thead>{line(rows[0], 'th')}</thead><tbody>{body}</tbody></table>"
