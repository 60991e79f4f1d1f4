"""Exact oracles to test inference against, and a conformance check for accumulators."""

from ppl.testing._accumulators import check_accumulator
from ppl.testing._hmm import hmm_posterior
from ppl.testing._kalman import kalman_posterior

__all__ = ["check_accumulator", "hmm_posterior", "kalman_posterior"]
