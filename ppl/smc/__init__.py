"""Particle samplers."""

from ppl.running import load
from ppl.smc._filters import SIS, SMC
from ppl.smc._islands import IslandSMC
from ppl.smc._particle_gibbs import ParticleGibbs
from ppl.smc._pmmh import PMMH
from ppl.smc._smc2 import SMC2
from ppl.smc._smoother import BackwardSmoother
from ppl.smc._tempered import TemperedSMC
