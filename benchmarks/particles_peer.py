"""Serves `compiled_engine.py` from an environment that has `particles`, which needs NumPy 1.

It reads the returns as a line of JSON. For each further line, a number of particles, it runs one
filter and prints the log evidence.
"""

import json
import sys

import numpy as np
import particles
from particles import state_space_models

returns = np.array(json.loads(sys.stdin.readline()))
volatility = state_space_models.StochVol(mu=-1.02, rho=0.9702, sigma=0.178)
for line in sys.stdin:
    sampler = particles.SMC(
        fk=state_space_models.Bootstrap(ssm=volatility, data=returns), N=int(line), collect="off"
    )
    sampler.run()
    print(sampler.logLt, flush=True)
