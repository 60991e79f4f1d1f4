import dataclasses
import pickle

import pytest

from ppl import DONE, TapedTask, TaskError, consume, produce


@dataclasses.dataclass
class State:
    n: int


def latest_at_each_step(function, *args, fork=TapedTask.copy):
    """Each step is taken by a copy of a copy, so what they track must survive copying."""
    task = TapedTask(function, *args)
    task.track(State)
    assert task.latest(State) is None
    seen = []
    while consume(task) is not DONE:
        assert fork(task).latest(State) == task.latest(State)
        seen.append(getattr(task.latest(State), "n", None))
        task = fork(task)
    assert task.latest(State) is None
    return seen


def rebinding(first):
    produce()
    second = State(1)
    produce()
    first = State(2)
    produce()
    second, first = State(3), first
    produce()
    del first
    produce()
    second = None
    produce(second)


@pytest.mark.parametrize("fork", [TapedTask.copy, lambda task: pickle.loads(pickle.dumps(task))])
def test_the_most_recent_binding_wins_even_if_it_is_dead(fork):
    assert latest_at_each_step(rebinding, State(0), fork=fork) == [0, 1, 2, 2, 3, None]


def test_across_nested_calls():
    def inner(given):
        produce()
        own = State(given.n + 10)
        produce()
        return own

    def outer():
        old, new = State(1), State(2)
        produce(new)
        inner(old)
        produce()
        old = inner(new)
        (lambda: produce())()

    assert latest_at_each_step(outer) == [2, 1, 11, 2, 2, 12, 12]


def test_every_form_of_binding():
    def forms():
        for item in [State(1)]:
            produce(item)
        yield (walrus := State(2))
        match [State(3)]:
            case [captured]:
                yield captured

        def rebind():
            nonlocal walrus
            walrus = State(4)

        rebind()
        yield
        item = State(5)
        yield

    assert latest_at_each_step(forms) == [1, 2, 3, 4, 5]


def test_the_innermost_frame_wins_where_there_is_no_source():
    namespace = {"produce": produce, "State": State}
    exec("def inner(a):\n b = State(2); produce(); a = State(3); produce()", namespace)

    def outer():
        state = State(1)
        namespace["inner"](state)
        produce()

    task = TapedTask(outer)
    task.track(State)
    assert [task.latest(State).n for _ in task] == [2, 3, 1]


def test_track_comes_before_the_start():
    task = TapedTask(rebinding, State(0))
    with pytest.raises(TypeError, match="class"):
        task.track(State(0))
    consume(task)
    for call in (task.track, task.latest):
        with pytest.raises(TaskError, match="before the first consume"):
            call(State)
