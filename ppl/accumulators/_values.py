"""The accumulator of sampled and recorded values."""

from typing import Any, Self

from ppl.accumulators._chain import Chain
from ppl.accumulators._contract import Accumulator, Site
from ppl.accumulators._names import Name, is_hidden


class Withheld:
    """Stands for the value of a conditioned or fixed site, whose name is taken all the same."""


class Values(Accumulator):
    """Each link of the chain starts with a name and a value."""

    name = "values"

    def __init__(self, chain: Chain | None = None) -> None:
        self.chain = chain or Chain()

    def on_sample(self, site: Site) -> "Values":
        rows = [] if site.name is None else [(site.name, site.value)]
        return type(self)(self.chain.extended(rows))

    def combine(self, other: Self) -> "Values":
        return type(self)(self.chain.extended(other.chain.rows()))

    def result(self) -> dict[Name, Any]:
        rows = (row for row in self.chain.rows() if not is_hidden(row[0]))
        return {name: value for name, value, *_ in rows if value is not Withheld}
