"""Runs a model on stand-ins for its values, and writes down the lowered program as it goes."""
