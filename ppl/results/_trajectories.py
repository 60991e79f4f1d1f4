"""What the trajectories of NUTS say of its draws."""

from collections.abc import Callable, Sequence

import numpy as np

from ppl.accumulators import Name, format_name
from ppl.numerics import Array, Flags
from ppl.results._mixing import Chains

# The shares of the draws that may diverge before the sampler warns, and reach the deepest tree.
_MANY_DIVERGENCES, _MANY_DEEP, _DEEPEST = 0.02, 0.1, 10
# A run of fewer draws is only a try-out. Chains whose R-hat is higher are far apart.
_LEAST_DRAWS, _MOST_RHAT = 100, 1.2


def divergence_advice(chains: Chains) -> list[str]:
    if not (count := chains.divergences) or not chains.figures:
        return []
    size = chains.figures["diverging"].size
    if count > size * _MANY_DIVERGENCES:
        return [
            f"{count:,} of the {size:,} draws diverged, so the chains may miss a part of the "
            "posterior. Try target_accept=0.95. If that is no cure, look for a scale whose prior "
            "lets it go near 0, or for a hard limit or a jump that depends on a draw."
        ]
    return [
        f"{count:,} of the {size:,} draws diverged. So few seldom move a mean, but a tail may be "
        "cut short: target_accept=0.95 takes smaller steps."
    ]


def depth_advice(chains: Chains) -> list[str]:
    depths = chains.figures["tree_depth"] if chains.figures else np.empty(0)
    share = float((depths >= _DEEPEST).mean()) if depths.size else 0.0
    return [
        f"{share:.0%} of the trajectories were as long as they may be. That is slow, but not "
        "wrong: look for parameters that the data cannot tell apart. If the density jumps, as at "
        "a change point, use TemperedSMC."
    ] * (share > _MANY_DEEP)


def gradient_troubles(
    chains: Chains, values: Array, name_of: Callable[[int], Name], errors: Sequence[str]
) -> dict[str, str]:
    """`values` has a row for each draw. `errors` are those for which points were ruled out."""
    troubles, length = {}, len(values) // chains.number
    if (chains.divergences or 0) > len(values) * _MANY_DIVERGENCES and len(values) >= _LEAST_DRAWS:
        cause = "".join(f". Some points were ruled out by {error}" for error in errors[-1:])
        troubles["divergences"] = divergence_advice(chains)[0].removesuffix(".") + cause
    if chains.divergences and (is_near := _is_near_an_edge(values)).any():
        troubles["divergences"] = (
            f"the draws of {format_name(name_of(int(is_near.argmax())))} come as near to 0 or 1 as "
            "floats can, and NUTS leaves out the mass beyond. Use TemperedSMC, or a prior with "
            "less mass at its edge"
        )
    if length >= _LEAST_DRAWS:
        rhats = _plain_rhats(values.reshape(chains.number, length, -1))
        if rhats.max() > _MOST_RHAT:
            troubles["mixing"] = (
                f"the chains disagree on {format_name(name_of(int(rhats.argmax())))}, so their "
                "draws are no sample of the posterior. It may have several modes, or jumps; use "
                "more warmup, or init, or TemperedSMC"
            )
    return troubles


def _is_near_an_edge(values: Array) -> Flags:
    """For each column."""
    least, most = values.min(axis=0), values.max(axis=0)
    is_near = ((least > 0) & (least < 1e-280)) | ((most < 1) & (most > 1 - 1e-14))
    return np.asarray(is_near & (least < most))


@np.errstate(all="ignore")
def _plain_rhats(values: Array) -> Array:
    """Split, but not on ranks, which would take as long as the sampling."""
    half = values.shape[1] // 2
    halves = values[:, : 2 * half].reshape(2 * len(values), half, -1)
    means = halves.mean(axis=1)
    within = np.mean([own.var(axis=0) for own in halves], axis=0)
    between = means.var(axis=0, ddof=1)
    is_fixed = between <= 1e-24 * means[0] ** 2
    return np.nan_to_num(np.where(is_fixed, 1.0, np.sqrt(1 + between / within)), posinf=np.inf)
