"""What a sampler returns."""

from ppl.results._result import Result

__all__ = ["Result"]
