"""From a lowered program to machine code, and the code that runs it over a population."""
