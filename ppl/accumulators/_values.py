"""The accumulator of sampled and recorded values."""

from typing import Any, Self

from ppl.accumulators._chain import Chain
from ppl.accumulators._contract import Accumulator, Site
from ppl.accumulators._names import Name


class Withheld:
    """Stands for the value of a conditioned or fixed site, whose name is taken all the same."""


class Values(Accumulator):
    """Each link of the chain starts with a name and a value."""

    name = "values"

    def __init__(self, chain: Chain | None = None) -> None:
        self.chain = chain or Chain()

    def on_sample(self, site: Site) -> "Values":
        return type(self)(self.chain.extended([(site.name, site.value)]))

    def combine(self, other: Self) -> "Values":
        return type(self)(self.chain.extended(other.chain.rows()))

    def result(self) -> dict[Name, Any]:
        return {name: value for name, value, *_ in self.chain.rows() if value is not Withheld}
