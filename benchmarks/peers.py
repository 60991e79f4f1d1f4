"""Peers that run in environments of their own, and answer each line with a number."""

import contextlib
import os
import subprocess
from collections.abc import Callable
from pathlib import Path


def start_peer(package: str, greeting: str | None = None) -> Callable[..., float] | None:
    """Run `<package>_peer.py` by the Python in `PPL_<PACKAGE>_PYTHON`; None if that is unset."""
    variable = f"PPL_{package.upper()}_PYTHON"
    if not (python := os.environ.get(variable)):
        print(f"`{package}` is skipped. Set {variable} to a Python that has it.")
        return None
    script = Path(__file__).with_name(f"{package}_peer.py")
    peer = subprocess.Popen(
        [python, script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )

    def tell(*words: object) -> None:
        with contextlib.suppress(BrokenPipeError):  # It shows as the lack of an answer.
            print(*words, file=peer.stdin, flush=True)

    def ask(*words: object) -> float:
        tell(*words)
        if not (answer := peer.stdout.readline()):
            raise SystemExit(f"{script.name} stopped. Does {python} have `{package}`?")
        return float(answer)

    if greeting is not None:
        tell(greeting)
    return ask
