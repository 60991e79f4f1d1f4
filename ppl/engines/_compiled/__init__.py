"""The engine whose particles are the columns of a matrix, stepped by machine code."""
