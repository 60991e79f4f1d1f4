"""Resumable probabilistic programming on copyable tasks.

The names listed here are public, with those of `ppl.checkpointing`, `ppl.distributions`,
`ppl.ising` and `ppl.testing`.
"""

from ppl import _collector

with _collector.making_what_lasts():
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
    from ppl.results import Result
    from ppl.smc import (
        PMMH,
        SIS,
        SMC,
        SMC2,
        BackwardSmoother,
        IslandSMC,
        ParticleGibbs,
        TemperedSMC,
        load,
    )
    from ppl.tasks import DONE, Shared, TapedTask, consume, produce, taped_globals

__all__ = [
    "DONE",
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
    "LogLikelihood",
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
    "model",
    "observe",
    "produce",
    "record",
    "sample",
    "taped_globals",
]
