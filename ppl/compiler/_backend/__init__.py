"""From a lowered program to machine code."""
