"""Turns an unchanged `@model` into machine code over all particles."""

from ppl.compiler import _abi as abi
from ppl.compiler import _hash_tables as hash_tables
from ppl.compiler import _library
from ppl.compiler import _tape as tapes
from ppl.compiler._arena import LOOKING_AHEAD, begin_step
from ppl.compiler._compiled import CompiledModel, ParticleState, require_state_room, survey
from ppl.compiler._heap.host import Call, Unforeseen
from ppl.compiler._heap.serving import Arena, Chunks
from ppl.compiler._ir import nodes as ir
from ppl.compiler._ir.nodes import Var
from ppl.compiler._ir.steps import FINISHED
from ppl.compiler._limits import error_for
from ppl.compiler._names import Pattern
from ppl.compiler._purposes.parameters import ParameterSite
from ppl.compiler._purposes.positions import DEPTH_BITS, SITE_BITS
from ppl.compiler._purposes.tracing import TracedSite
from ppl.compiler._refusals import Refusal, describe
from ppl.compiler._staging.plans import CompilePlan, Integration, ParameterPlan
from ppl.compiler._staging.streams import WAITING
from ppl.compiler._value_layouts import (
    Alternatives,
    Composite,
    Elements,
    NumberLayout,
    ValueLayout,
    within,
)
