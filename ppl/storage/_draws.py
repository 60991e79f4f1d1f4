"""The draws of many runs, in a document."""

import itertools
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from ppl.accumulators import format_name
from ppl.modeling import Choices, Family, SiteType
from ppl.storage._section import Section, narrow, read_indices, write_indices
from ppl.storage._values import Codec


def write_choices(choices: Choices, codec: Codec) -> list[dict[str, object]]:
    return [
        {
            "name": site_type.base,
            "shape": site_type.shape,
            "kind": site_type.kind,
            "distribution": site_type.law,
            **write_indices(family.indices),
            "values": (
                codec.pack(
                    family.values.ravel().tolist(), f"the draw {format_name(site_type.base)}"
                )
                if site_type.kind == "O"
                else family.values
            ),
            "log_density": family.log_density,
            "support": family.support,
        }
        for site_type, family in choices.families.items()
    ]


def read_choices(section: Section, key: str, size: int, codec: Codec) -> Choices:
    families = {}
    for part in section.sections(key):
        indices, kind = read_indices(part), part.get("kind", str)
        sites, shape = len(indices), tuple(part.get("shape", list))
        part.require("kind", kind in ("f", "i", "b", "O") and sites)
        part.require("shape", all(type(length) is int for length in shape))
        densities = part.floats("log_density", sites, size)
        if kind == "O":
            objects = codec.unpack(part, "values", sites * size)
            values = np.fromiter(objects, object, sites * size).reshape(sites, size)
        else:
            values = part.floats("values", sites, size, *shape)
        name, law = part.get("name", str), part.get("distribution", str)
        site_type = SiteType(name, indices.shape[1], shape, kind, law)
        families[site_type] = Family(indices, values, densities, part.floats("support", sites, 3))
    return Choices(size, families)


def write_steps(steps: Sequence[Choices], codec: Codec) -> list[dict[str, object]]:
    """As one `Choices`, in which each site says which step it belongs to."""
    found: defaultdict[SiteType, list[tuple[int, Family]]] = defaultdict(list)
    for number, choices in enumerate(steps):
        for site_type, family in choices.families.items():
            found[site_type].append((number, family))
    whole = {
        site_type: Family(*map(np.concatenate, zip(*(family for _, family in own), strict=True)))
        for site_type, own in found.items()
    }
    return [
        table | {"steps": narrow([number for number, family in own for _ in family.indices])}
        for table, own in zip(
            write_choices(Choices(steps[0].size if steps else 0, whole), codec),
            found.values(),
            strict=True,
        )
    ]


def read_steps(section: Section, key: str, count: int, size: int, codec: Codec) -> list[Choices]:
    steps = [Choices(size, {}) for _ in range(count)]
    whole = read_choices(section, key, size, codec)
    for part, (site_type, family) in zip(
        section.sections(key), whole.families.items(), strict=True
    ):
        numbers = part.ints("steps", len(family.indices), below=count)
        starts = [0, *(1 + np.flatnonzero(np.diff(numbers))).tolist(), len(numbers)]
        for start, end in itertools.pairwise(starts):
            steps[numbers[start]].families[site_type] = family.at(slice(start, end))
    return steps
