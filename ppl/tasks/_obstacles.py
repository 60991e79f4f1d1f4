"""The two reasons why a state cannot be copied as it stands."""


class UncopyableError(Exception):
    """No copy of an object can exist. `holder` says which variable led to it, once known."""

    holder: str | None = None


class NeedsReplayError(Exception):
    """The state cannot be read out, but running the task again would rebuild it."""


def describe(error: Exception) -> str:
    if isinstance(error, UncopyableError):
        return f"{error.holder or 'it'} holds {error}, which cannot be copied"
    return str(error)
