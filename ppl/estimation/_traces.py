"""The figure of the searches' progress."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from ppl.estimation._problem import Problem
from ppl.estimation._search import Search
from ppl.numerics import Array
from ppl.results import require

# The most panels for parameters: unasked, and for names that were asked for.
_USUAL_PANELS, _MOST_PANELS, _COLUMNS = 23, 59, 3


class Traces(NamedTuple):
    # For each search and iteration: what it maximises, and the values.
    logs: list[Array]
    values: list[Array]
    objective: str
    # The first iteration that is a gradient step, if any is.
    gradients_from: int | None

    @classmethod
    def of(cls, problem: Problem, searches: Sequence[Search]) -> Self:
        return cls(
            [own.trace[:, 0] for own in searches],
            [problem.parameters.values(own.trace[:, 1:], own.held) for own in searches],
            "log posterior" if problem.settings.has_prior else "log likelihood",
            next((own.filtered for own in searches if 0 < own.filtered < len(own.trace)), None),
        )

    def figure(self, columns: Mapping[str, int], heading: str, is_asked: bool) -> Any:
        labels, most = list(columns), _MOST_PANELS if is_asked else _USUAL_PANELS
        if len(labels) > most:
            heading += f"\n{len(labels) - most:,} panels are left out; pass the names to draw"
            # A panel's few shared parameters come before its many own ones.
            bases = [label.partition("[")[0] for label in labels]
            turns = [k - bases.index(base) for k, base in enumerate(bases)]
            labels = [labels[k] for k in np.sort(np.argsort(turns, kind="stable")[:most])]
        panels = [(self.objective, self.logs)]
        panels += [(label, [own[:, columns[label]] for own in self.values]) for label in labels]
        width, rows = min(len(panels), _COLUMNS), -(-len(panels) // _COLUMNS)
        pyplot = require("matplotlib.pyplot", "plot", "plot")
        figure = pyplot.figure(figsize=(10, 0.4 + 2.3 * rows), layout="constrained")
        figure.suptitle(heading, fontsize="medium")
        for number, (title, lines) in enumerate(panels, 1):
            axes = figure.add_subplot(rows, width, number)
            for line in lines:
                axes.plot(line, lw=0.8, marker="." if len(line) < 20 else None)
            if self.gradients_from:
                axes.axvline(self.gradients_from - 0.5, color="0.6", lw=0.8, ls=":")
            axes.set_xlabel("iteration")
            axes.set_title(title, fontsize="medium", parse_math=False)
        # The first few iterations would flatten all the others.
        later = np.concatenate([own[len(own) // 5 :] for own in self.logs])
        if len(later := later[np.isfinite(later)]) > 1 and (span := np.ptp(later)) > 0.1:
            figure.axes[0].set_ylim(later.min() - span / 2, later.max() + span / 10)
        return figure
