"""From the staged program of one run to a kernel for its log density and the gradient."""
