"""What a kernel uses as it runs: the heap of a particle, and calls into Python."""
