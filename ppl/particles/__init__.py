"""Private: what samplers and engines both speak of: populations, weights, ancestry, paths."""
