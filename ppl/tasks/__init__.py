"""Copyable, resumable tasks. They know nothing of probability."""

from ppl.tasks._produce import produce, taped_globals
from ppl.tasks._running import DONE
from ppl.tasks._sharing import Shared
from ppl.tasks._task import TapedTask, consume

__all__ = ["DONE", "Shared", "TapedTask", "consume", "produce", "taped_globals"]
