"""The state of one run of a model."""

import copy
import math
from types import NoneType
from typing import Any

from ppl.accumulators import Accumulator, Chain, Link, LogLikelihood, LogPrior, Values, VarInfo
from ppl.modeling._common import CommonState, Purpose
from ppl.modeling._given import Given, Retraced
from ppl.modeling._impossible import Impossible
from ppl.modeling._numbering import LookBack
from ppl.modeling._offers import Drawn, Offers
from ppl.modeling._shortcut import FORMULAS
from ppl.numerics import Draws
from ppl.tasks import ATOMS, Copier, deep_copy


class Run:
    """The three built-in accumulators are plain fields here, and objects only in a `VarInfo`.

    Calling their hooks would take longer than all the rest of a step.
    """

    __slots__ = (
        "body",
        "common",
        "draws",
        "event",
        "forgotten",
        "fresh",
        "given",
        "highest",
        "hooked",
        "impossible",
        "increment",
        "is_plain",
        "items_read",
        "last_family",
        "last_name",
        "log_correction",
        "log_drawn",
        "log_likelihood",
        "log_prior",
        "look_back",
        "missing",
        "nans",
        "observed",
        "offers",
        "plugins",
        "point",
        "refused",
        "reply",
        "returned",
        "rng",
        "route",
        "surplus",
        "trace",
        "unnamed",
        "unstarted",
    )

    def __init__(
        self, model: Any, common: CommonState, key: int, plugins: list[Accumulator]
    ) -> None:
        self.common, self.plugins = common, plugins
        # The model until the first step, and its generator from then until the end.
        self.unstarted: Any = model
        self.body: Any = None
        self.rng = Draws(key)
        self.give(None)
        self.offers: Offers | None = None
        # Links of (earlier, name, type, value, figures), if the offers ask for a description.
        self.draws: Link = None
        # The last observation's name and class of distribution, and what its `yield` will give.
        self.last_name: Any = None
        self.last_family: type | None = NoneType
        self.reply: Any = None
        # While hooks run: (site, whether it is observed, whether it ends the step), and the index
        # of the plug-in whose turn it is.
        self.event: Any = None
        self.hooked = 0
        self.returned: Any = None
        self.log_prior = self.log_likelihood = 0.0
        # What this step has added to the log likelihood, and a hash of its sites with `step=False`.
        self.increment, self.route = 0.0, 0
        self.impossible: Impossible | None = None
        # The step and the turn of the last point that was shown.
        self.point = -1, 0
        # See `Novelty`.
        self.fresh, self.refused, self.log_drawn = 0, 0, 0.0
        # The log of prior over proposal density, summed over the sites that have a proposal.
        self.log_correction = 0.0
        # Links of (earlier, name, value, highest number of a name so far, step if it was drawn).
        self.trace: Link = None
        self.highest = 0
        # The draws with no name in this step so far.
        self.unnamed = 0
        self.look_back: LookBack | None = None
        # Links of (earlier, name, value), for the observations that were drawn.
        self.observed: Link = None
        # The missing values so far, and the last NaNs as (step, count).
        self.missing, self.nans = 0, (-1, 0)
        # The elements scored, beyond one for each step; so a plain step need not count.
        self.surplus = 0
        # The position after the last item of the stream that it has read.
        self.items_read = 0
        self.forgotten: tuple[str, str, int] | None = None

    def give(self, given: Given | Retraced | None) -> None:
        """Take the values of draws from `given`, from now on."""
        self.given = given
        scores_data = self.common.purpose is not Purpose.SIMULATE and not self.common.points
        self.is_plain = given is None and scores_data

    @property
    def drawn(self) -> Drawn:
        if self.common.purpose is Purpose.SIMULATE:
            return Drawn.ALL
        return Drawn.NONE if self.offers is None else self.offers.drawn

    @property
    def likelihood_plugin(self) -> LogLikelihood | None:
        first = self.plugins[0] if self.plugins else None
        return first if isinstance(first, LogLikelihood) else None

    @property
    def is_ruled_out(self) -> bool:
        """Whether this is a particle of weight zero."""
        totals = self.log_likelihood, self.log_correction
        return -math.inf in totals and self.common.purpose is Purpose.PARTICLE and not self.drawn

    def fail(self, failure: Exception) -> None:
        """End a particle with weight zero."""
        place = "".join(f"\n{note}" for note in getattr(failure, "__notes__", ()))
        self.impossible = Impossible(None, failure, False, place, (self.rng.step, self.surplus))
        self.log_likelihood = self.increment = -math.inf

    def varinfo(self) -> VarInfo:
        prior, likelihood = LogPrior(), LogLikelihood()
        prior.total, likelihood.total = self.log_prior, self.log_likelihood
        accumulators = [prior, likelihood, Values(Chain(self.trace)), *deep_copy(self.plugins)]
        observed = Chain(self.observed) if self.common.purpose is Purpose.SIMULATE else None
        returned = deep_copy(self.returned, "the value that the model returned")
        return VarInfo(accumulators, returned, observed)

    def frozen(self) -> "Run":
        """What the run has accumulated, apart from whatever it goes on to do."""
        if self.body is None and self.unstarted is None:
            return self
        twin = copy.copy(self)
        twin.body, twin.event, twin.plugins = None, None, deep_copy(self.plugins)
        return twin

    def __copy__(self) -> "Run":
        twin = object.__new__(Run)
        for name in self.__slots__:
            setattr(twin, name, getattr(self, name))
        return twin

    def _copy_with(self, copier: Copier) -> "Run":
        twin = copier.memo[id(self)] = object.__new__(Run)
        twin.common, twin.given, twin.forgotten = self.common, self.given, self.forgotten
        twin.log_prior, twin.log_likelihood = self.log_prior, self.log_likelihood
        twin.log_correction, twin.increment = self.log_correction, self.increment
        twin.route, twin.impossible = self.route, self.impossible
        twin.point, twin.fresh = self.point, self.fresh
        twin.refused, twin.log_drawn = self.refused, self.log_drawn
        twin.trace, twin.highest, twin.unnamed = self.trace, self.highest, self.unnamed
        twin.offers, twin.draws = self.offers, self.draws
        twin.observed, twin.is_plain, twin.look_back = self.observed, self.is_plain, None
        twin.last_name, twin.last_family = self.last_name, self.last_family
        twin.missing, twin.nans, twin.surplus = self.missing, self.nans, self.surplus
        twin.items_read, rng = self.items_read, self.rng
        twin.rng = type(rng)(rng.key, rng.step, rng.slot, rng.count)
        twin.unstarted, twin.body = self.unstarted, copier.copy(self.body)
        twin.event, twin.hooked = self.event, self.hooked
        if self.event is not None:
            _, dist, value, _ = site = self.event[0]
            if type(value) in ATOMS and type(dist) in FORMULAS:
                copier.memo[id(site)] = site  # Nothing in it can change.
            else:
                twin.event = copier.copy(self.event)
        twin.plugins = self.plugins and copier.copy(self.plugins)
        twin.reply = self.reply if type(self.reply) in ATOMS else copier.copy(self.reply)
        twin.returned = None if self.returned is None else copier.copy(self.returned)
        return twin

    def __getstate__(self) -> dict[str, Any]:
        state = {name: getattr(self, name) for name in self.__slots__}
        # As chains, because pickle would recurse once for each link.
        chains = {name: Chain(state[name]) for name in ("trace", "observed", "draws")}
        return state | chains | {"look_back": None, "last_family": NoneType, "impossible": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            setattr(self, name, value.link if isinstance(value, Chain) else value)
