"""Resumable probabilistic programming on copyable tasks.

The names listed here are public, with those of `ppl.checkpointing`, `ppl.distributions`,
`ppl.ising` and `ppl.testing`.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

from ppl import _collector

with _collector.making_what_lasts():
    from ppl import smc
    from ppl.accumulators import (
        Accumulator,
        LogLikelihood,
        PointwiseLogLikelihood,
        Site,
        SiteCounts,
        TemperedLikelihood,
        VarInfo,
    )
    from ppl.engines import explain
    from ppl.errors import (
        CompileError,
        DegeneracyError,
        DiagnosticWarning,
        ModelError,
        PerformanceWarning,
        PPLError,
        SaveFileError,
        TaskError,
    )
    from ppl.modeling import Model, ModelTask, Stream, factor, model, observe, record, sample
    from ppl.ode import solve_ode
    from ppl.results import Result, simulate
    from ppl.smc import SIS, SMC
    from ppl.tasks import DONE, Shared, TapedTask, consume, produce, taped_globals

if _TYPE_CHECKING:
    from ppl.densities import LogDensity
    from ppl.smc import (
        NUTS,
        PMMH,
        SMC2,
        BackwardSmoother,
        IslandSMC,
        MaximumLikelihood,
        ParticleGibbs,
        TemperedSMC,
        load,
        log_likelihood,
        profile,
    )

__all__ = [
    "DONE",
    "NUTS",
    "PMMH",
    "SIS",
    "SMC",
    "SMC2",
    "Accumulator",
    "BackwardSmoother",
    "CompileError",
    "DegeneracyError",
    "DiagnosticWarning",
    "IslandSMC",
    "LogDensity",
    "LogLikelihood",
    "MaximumLikelihood",
    "Model",
    "ModelError",
    "ModelTask",
    "PPLError",
    "ParticleGibbs",
    "PerformanceWarning",
    "PointwiseLogLikelihood",
    "Result",
    "SaveFileError",
    "Shared",
    "Site",
    "SiteCounts",
    "Stream",
    "TapedTask",
    "TaskError",
    "TemperedLikelihood",
    "TemperedSMC",
    "VarInfo",
    "consume",
    "explain",
    "factor",
    "load",
    "log_likelihood",
    "model",
    "observe",
    "produce",
    "profile",
    "record",
    "sample",
    "simulate",
    "solve_ode",
    "taped_globals",
]


if not _TYPE_CHECKING:  # Or a user's type checker would let any name pass.

    def __getattr__(name: str) -> object:
        """`LogDensity` and the other samplers are imported at their first use."""
        if name not in __all__:
            raise AttributeError(f"module 'ppl' has no attribute {name!r}")
        return getattr(_import_module("ppl.densities") if name == "LogDensity" else smc, name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
