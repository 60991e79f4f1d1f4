"""The gradient of a likelihood through 10,000 frames, in the memory of a few dozen.

    python examples/afterglow.py [--frames N]

A hit leaves a glow in its pixel, which fades, and makes later hits there more likely. So each
frame's field depends on all earlier frames, and a gradient needs those fields from last to first.
"""

import argparse
import tracemalloc
from typing import NamedTuple

import numpy as np

from ppl.checkpointing import BinomialSchedule, loop_gradient
from ppl.ising import ConditionalIsing, Graph

SIDE, SNAPSHOTS = 48, 20
PIXELS = SIDE * SIDE
FIELD = ConditionalIsing(Graph.grid(SIDE, SIDE), covariates=0)


class Parameters(NamedTuple):
    # The bias of each pixel and the coupling of each edge.
    theta: np.ndarray
    # The glow that a hit leaves in each pixel, and the share of it that lasts to the next frame.
    gain: np.ndarray
    decay: float


def fade_and_add(glow, hits, p):
    glow *= p.decay
    glow[hits] += p.gain[hits]
    return glow


def simulate(p, frames):
    """The pixels that were hit, for each frame."""
    glow, events = np.zeros(PIXELS), []
    for t in range(frames):
        events.append(np.flatnonzero(FIELD.simulate(p.theta, seed=t, sweeps=5, offset=glow)))
        fade_and_add(glow, events[-1], p)
    return events


def frame_of(hits):
    frame = np.zeros(PIXELS, bool)
    frame[hits] = True
    return frame


def frame_scores(p, events):
    glow, scores = np.zeros(PIXELS), np.empty(len(events))
    for t, hits in enumerate(events):
        scores[t] = FIELD.log_pl(p.theta, frame_of(hits), offset=glow)
        fade_and_add(glow, hits, p)
    return scores


def value_and_gradient(p, events):
    """The state is the glow alone. The adjoint carries the sums, so no frame is scored twice."""

    def step(t, glow):
        return fade_and_add(glow, events[t], p)

    def start_sums(last_glow):
        zeros = Parameters(np.zeros(FIELD.size), np.zeros(PIXELS), 0.0)
        return None, (np.zeros(PIXELS), 0.0, zeros)

    def pullback(t, glow, adjoint):
        of_glow, total, (of_theta, of_gain, of_decay) = adjoint
        of_gain[events[t]] += of_glow[events[t]]
        of_decay += of_glow @ glow
        value, gradient = FIELD.value_and_grad(p.theta, frame_of(events[t]), offset=glow)
        of_theta += gradient
        # The glow adds to each pixel's bias, so it has the same gradient.
        of_glow = p.decay * of_glow + FIELD.unpack(gradient).field_bias
        return of_glow, total + value, Parameters(of_theta, of_gain, of_decay)

    schedule = BinomialSchedule(SNAPSHOTS)
    _, adjoint = loop_gradient(step, pullback, start_sums, np.zeros(PIXELS), len(events), schedule)
    return adjoint[1:]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--frames", type=int, default=10_000, metavar="N")
    frames = parser.parse_args().frames
    if frames < 1:
        parser.error("--frames must be at least 1")

    rng = np.random.default_rng(0)
    truth = Parameters(FIELD.pack(-4.5, 0, 0, 0.8, 0), rng.uniform(0.3, 0.6, PIXELS), 0.8)
    events = simulate(truth, frames)
    guess = truth._replace(gain=np.full(PIXELS, 0.3), decay=0.7)
    value_and_gradient(guess, events[:2])  # So that loading the kernels is not counted as memory.
    tracemalloc.start()
    value, gradient = value_and_gradient(guess, events)
    fields = tracemalloc.get_traced_memory()[1] / (8 * PIXELS)
    tracemalloc.stop()
    print(f"{frames:,} frames of {SIDE} x {SIDE}, log pseudo-likelihood {value:.1f}")
    print(f"{FIELD.size + PIXELS + 1:,} derivatives, in the memory of {fields:.1f} fields")
    print("slope along a random direction    reverse mode   finite differences")
    for name, own in guess._asdict().items():
        shift = 1e-5 * rng.choice([-1.0, 1.0], np.shape(own))
        up, down = (guess._replace(**{name: own + sign * shift}) for sign in (1, -1))
        expected = np.sum(frame_scores(up, events) - frame_scores(down, events)) / 2e-5
        slope = np.sum(getattr(gradient, name) * shift) / 1e-5
        print(f"  {name:<28}{slope:16.4f}{expected:21.4f}")


if __name__ == "__main__":
    main()
