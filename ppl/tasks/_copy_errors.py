"""The two reasons why a state cannot be copied as it stands."""


class CopyError(Exception):
    """Its text is the reason, to go into the `TaskError` that the user sees."""


class UncopyableError(CopyError):
    """No copy of an object can exist. `holder` says which variable led to it, once known."""

    holder: str | None = None

    def __str__(self) -> str:
        return f"{self.holder or 'it'} holds {self.args[0]}, which cannot be copied"


class NeedsReplayError(CopyError):
    """The state cannot be read out, but running the task again would rebuild it."""
