"""Pseudo-likelihoods for binary frames on a graph.

eta_i = h_i + sum over neighbours j of w_ij * y_j
log pseudo-likelihood = sum_i (y_i * eta_i - log(1 + exp(eta_i)))
"""

from ppl.ising._autologistic import Autologistic
from ppl.ising._conditional import ConditionalIsing
from ppl.ising._graph import Graph

__all__ = ["Autologistic", "ConditionalIsing", "Graph"]
