"""Particle samplers."""

from ppl.smc._sis import SIS
from ppl.smc._smc import SMC

__all__ = ["SIS", "SMC"]
