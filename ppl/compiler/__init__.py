"""Turns an unchanged `@model` into Numba code over all particles."""

from ppl.compiler import _abi as abi
from ppl.compiler._backend.tables import address_of
from ppl.compiler._compiled import CompiledModel, ParticleState, describe, require_state_room
from ppl.compiler._explain import Explanation, explain
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir.nodes import Var
from ppl.compiler._ir.steps import FINISHED
from ppl.compiler._purposes.positions import DEPTH_BITS, SITE_BITS
from ppl.compiler._purposes.tracing import TracedSite
from ppl.compiler._staging.stage import CompilePlan, Refusal
from ppl.compiler._staging.streams import WAITING
from ppl.compiler._value_layouts import (
    Alternatives,
    Composite,
    Elements,
    NumberLayout,
    ValueLayout,
    within,
)
