"""Particle samplers. Each is imported at its first use."""

import importlib
from typing import TYPE_CHECKING, Any

from ppl import running

if TYPE_CHECKING:
    from ppl.running import load
    from ppl.smc._filters import SIS, SMC
    from ppl.smc._islands import IslandSMC
    from ppl.smc._log_likelihood import log_likelihood
    from ppl.smc._maximum_likelihood import MaximumLikelihood
    from ppl.smc._nuts import NUTS
    from ppl.smc._particle_gibbs import ParticleGibbs
    from ppl.smc._pmmh import PMMH
    from ppl.smc._profile import profile
    from ppl.smc._smc2 import SMC2
    from ppl.smc._smoother import BackwardSmoother
    from ppl.smc._tempered import TemperedSMC

_HOMES = {
    "BackwardSmoother": "_smoother",
    "IslandSMC": "_islands",
    "MaximumLikelihood": "_maximum_likelihood",
    "NUTS": "_nuts",
    "ParticleGibbs": "_particle_gibbs",
    "PMMH": "_pmmh",
    "SIS": "_filters",
    "SMC": "_filters",
    "SMC2": "_smc2",
    "TemperedSMC": "_tempered",
    "log_likelihood": "_log_likelihood",
    "profile": "_profile",
}
__all__ = [*_HOMES, "load"]


def __getattr__(name: str) -> Any:
    if name == "load":  # A file may hold any of them.
        for sampler in _HOMES:
            __getattr__(sampler)
        return running.load
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
