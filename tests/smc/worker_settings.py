"""A module of the user's, whose value the tests change as they run."""

NOISE = 1.0
