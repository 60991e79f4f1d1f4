"""The engine whose particles are tasks."""
