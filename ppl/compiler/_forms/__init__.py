"""Compiled forms: plain Python that is translated into a model in place of a library call."""
