import functools
import math

import pytest

from ppl import TapedTask, produce
from ppl.checkpointing import BinomialSchedule, PeriodicSchedule, reverse_states, reverse_task
from ppl.checkpointing._reversal import Reversal
from tests.speed import slow


class Census:
    """Counts steps, and the states that exist, by their lives and not by what a schedule says."""

    def __init__(self):
        self.steps = self.alive = self.most_snapshots = 0
        census = self

        class State:
            def __init__(self, t):
                self.t = t
                census.alive += 1

            def __deepcopy__(self, memo):
                return State(self.t)

            def __del__(self):
                census.alive -= 1

        self.first = State(0)

    def step(self, t, state):
        assert state.t == t
        self.steps += 1
        # All but the caller's state, and the one in hand.
        self.most_snapshots = max(self.most_snapshots, self.alive - 2)
        state.t += 1
        return state

    def reverse(self, n, schedule):
        states = reverse_states(self.step, self.first, n, schedule)
        assert list(map(lambda pair: (pair[0], pair[1].t), states)) == [  # noqa: C417
            (t, t) for t in reversed(range(n))
        ]
        assert (self.alive, self.first.t) == (1, 0)
        return self

    def reverse_blindly(self, n, schedule):
        """As if the length were not known."""
        reversal, state = Reversal(schedule, lambda s: type(s)(s.t)), type(self.first)(0)
        for t in range(n):
            state = self.step(t - 1, state) if t else state
            reversal.offer(state)
        del state
        assert [reversal.pop(self.step).t for _ in range(n)] == list(reversed(range(n)))
        assert self.alive == 1
        return self


@functools.cache
def fewest_steps(n, snapshots):
    if n <= 1:
        return 0
    if snapshots == 0:
        return math.inf
    return min(
        m + fewest_steps(n - m, snapshots - 1) + fewest_steps(m, snapshots) for m in range(1, n)
    )


@pytest.mark.parametrize(
    ("n", "snapshots", "steps"),
    [(10, 3, 15), (100, 5, 316), (100, 10, 222), (1000, 10, 3636), (10_000, 14, 46_124)],
)
def test_binomial_steps_are_the_known_optimum(n, snapshots, steps):
    census = Census().reverse(n, BinomialSchedule(snapshots))
    assert census.steps == steps
    assert census.most_snapshots == snapshots


@pytest.mark.parametrize("snapshots", [*range(1, 9), 45, 10**9])
def test_binomial_steps_are_the_brute_force_optimum(snapshots):
    for n in range(41):
        census = Census().reverse(n, BinomialSchedule(snapshots))
        assert census.steps == fewest_steps(n, min(snapshots, n))
        assert census.most_snapshots <= snapshots


@slow
def test_a_million_steps_reverse_with_twenty_snapshots():
    steps, expected = [0], 10**6

    def step(t, state):
        steps[0] += 1
        return state + 1

    for t, state in reverse_states(step, 0, 10**6, BinomialSchedule(20)):
        expected -= 1
        if not t == state == expected:
            break
    assert (expected, state, steps) == (0, 0, [6_815_960])


@pytest.mark.parametrize("segments", [None, 1, 2, 3, 7, 100])
def test_periodic_runs_no_step_more_than_twice(segments):
    for n in range(60):
        census = Census().reverse(n, PeriodicSchedule(segments))
        count = segments or max(math.isqrt(n), 1)
        assert census.steps <= max(2 * n - 2, 0)
        assert census.most_snapshots <= min(count, n) + math.ceil(n / count) - 1 or n == 0


@pytest.mark.parametrize(("n", "snapshots"), [(100, 5), (750, 10), (1000, 10), (10_000, 14)])
def test_an_unknown_length_costs_little_more(n, snapshots):
    """The first pass is part of both."""
    blind = Census().reverse_blindly(n, BinomialSchedule(snapshots))
    assert blind.most_snapshots <= snapshots
    assert blind.steps <= 1.1 * Census().reverse(n, BinomialSchedule(snapshots)).steps


@pytest.mark.parametrize("snapshots", [1, 2, 3, 5, 100])
def test_every_unknown_length_keeps_to_the_budget(snapshots):
    for n in range(50):
        assert Census().reverse_blindly(n, BinomialSchedule(snapshots)).most_snapshots <= snapshots


@pytest.mark.parametrize("segments", [None, 1, 2, 5])
def test_periodic_with_an_unknown_length(segments):
    for n in [*range(1, 70), 2500]:
        census = Census().reverse_blindly(n, PeriodicSchedule(segments))
        assert census.steps < 2 * n
        most = 2.2 * math.sqrt(n) if segments is None else segments + 2 * n / segments
        assert census.most_snapshots <= most


def test_nothing_is_planned_ahead():
    def step(t, state):
        raise KeyError(t)

    for schedule in (BinomialSchedule(2), BinomialSchedule(30), PeriodicSchedule()):
        states = reverse_states(step, 0, 10**10, schedule)
        with pytest.raises(KeyError):
            next(states)


@pytest.mark.parametrize("schedule", [BinomialSchedule, PeriodicSchedule])
@pytest.mark.parametrize(
    ("count", "error"), [(0, ValueError), (-3, ValueError), (2.5, TypeError), (True, TypeError)]
)
def test_a_bad_budget_is_refused(schedule, count, error):
    with pytest.raises(error, match=r"(snapshots|segments) must be"):
        schedule(count)


def test_one_schedule_serves_many_reversals_at_once():
    def count(n):
        for t in range(n):
            produce(t)

    schedule = BinomialSchedule(3)
    pairs = zip(*(reverse_task(TapedTask(count, 20), schedule) for _ in range(2)), strict=True)
    assert list(pairs) == [(t, t) for t in reversed(range(20))]
