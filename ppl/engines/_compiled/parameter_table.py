"""Lays the values of parameters out for a kernel."""

import functools
from collections.abc import Iterator, Mapping

import numpy as np

from ppl.accumulators import Name, encoded
from ppl.compiler import CompiledModel, ParameterSite, abi, hash_tables
from ppl.modeling import SiteType
from ppl.numerics import Array, Ints, address_of, bits

# The columns of each site.
Columns = Mapping[tuple[Name, SiteType], range]


def places(compiled: CompiledModel, columns: Columns) -> Iterator[tuple[int, ParameterSite, range]]:
    """For each draw in the source that may be a parameter: its hash, itself and its columns."""
    assert compiled.program.parameters
    for number, site in enumerate(compiled.program.parameters.sites):
        kind = site.pattern.indices, site.layout.shape(compiled.known)
        for (name, site_type), own in columns.items():
            fields = site.pattern.fields_of(site_type.base) if site_type[1:3] == kind else None
            if fields is not None:
                yield functools.reduce(bits.branch, (number, *fields, *encoded(name)), 1), site, own


def column_table(compiled: CompiledModel, columns: Columns) -> Ints:
    """A hash table for `support.find`."""
    found = [*places(compiled, columns)]
    table = hash_tables.new_table(len(found))
    for key, _, own in reversed(found):  # The first of equal keys is to stay.
        hash_tables.insert(table, key, own.start + 1)
    return table


class ParameterTable:
    """It has a header for each row of `values`, for programs whose particles all share one."""

    drawn = 0

    def __init__(self, columns: Ints, values: Array, has_prior: bool) -> None:
        self.values, self._columns = np.ascontiguousarray(values), columns
        self._headers = headers = np.zeros((len(values), abi.TABLE_CELLS), np.int64)
        headers[:, abi.HAS_PRIOR], headers[:, abi.WIDTH] = has_prior, values.shape[1]
        headers[:, abi.COLUMNS] = address_of(columns)
        starts = 8 * values.shape[1] * np.arange(len(values))
        headers[:, abi.MATRIX] = address_of(self.values) + starts
        self.address = address_of(headers)

    def renew(self, step: int) -> None:
        """In this step, each particle takes the row of its slot."""
        self._headers[0, abi.NEW_AT] = step + 1
