"""Private: particle filters, as parts of samplers."""
