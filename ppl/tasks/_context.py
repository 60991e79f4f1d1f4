"""Context variables: a task sees its consumer's, and keeps what it sets to itself."""

from contextvars import Context

NO_CONTEXT = Context()


def same_context(first: Context, second: Context) -> bool:
    """By identity: `==` would compare the values, which may be arrays."""
    if len(first) != len(second):
        return False
    return all(name in second and second[name] is value for name, value in first.items())


def follow(own: Context, inherited: Context, consumer: Context) -> Context:
    """Bring `own`, which was based on `inherited`, up to date with `consumer`."""
    if same_context(own, inherited):
        return consumer.copy()
    # The task may hold tokens, which are tied to this very context, so it is changed in place.
    for variable in {*inherited, *consumer}:
        if own.get(variable, own) is not inherited.get(variable, own):
            continue
        try:
            own.run(variable.set, consumer.copy().run(variable.get))
        except LookupError:
            continue  # Unset by the consumer, with no default: only a token could unset it here.
    return own


def refill(blank: Context, source: Context) -> Context:
    """`blank`, with the values of `source`."""
    for variable, value in source.items():
        blank.run(variable.set, value)
    return blank
