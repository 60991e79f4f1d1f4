"""Random programs, copied at every step, against the same programs run by plain Python."""

import inspect
import os
import pickle
import sys
import types
import warnings

import pytest

from ppl import DONE, PerformanceWarning, TapedTask, produce
from ppl.tasks import _replay
from ppl.tasks._lowering.scope import LoweringOptions
from ppl.tasks._runtime import refusals, runtime_for
from tests.speed import slow_if
from tests.tasks.random_programs import write_program

PROGRAMS = int(os.environ.get("PPL_TEST_PROGRAMS", "100"))
COPIED_STEPS = 60


def reply(step):
    return step * 7 % 11


def describe(error):
    return "raised", type(error).__name__, error.args


def load(path, produce):
    module = types.ModuleType(path.stem)
    module.produce = produce
    with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
        exec(compile(path.read_text(), str(path), "exec"), vars(module))
    return module


def run_plainly(path):
    produced = []

    def record(value):
        produced.append(value)
        return reply(len(produced))

    try:
        result = load(path, record).main(3, [4, 5])
        if inspect.isgenerator(result):
            generator, sent = result, None
            while True:
                try:
                    sent = record(generator.send(sent))
                except StopIteration as stop:
                    result = stop.value
                    break
    except Exception as error:
        return produced, describe(error)
    return produced, result


def run_task(task, step):
    produced = []
    try:
        while (value := task.consume(reply(step + len(produced)))) is not DONE:
            produced.append(value)
    except Exception as error:
        return produced, describe(error)
    return produced, task.result


def is_nested_too_deeply(module, tracks):
    """Lowering adds blocks, and Python allows 20; beyond that the tape takes over."""
    code = module.main.__code__
    runtime_for(LoweringOptions(on_task_stack=True, tracks_bindings=tracks)).program(
        code, vars(module)
    )
    return "nested too deeply" in refusals.get(id(code), "")


@pytest.mark.parametrize("seed", range(PROGRAMS))
@slow_if(lambda seed: seed >= 12)
def test_every_copy_gives_the_remainder_of_the_plain_run(seed, tmp_path, monkeypatch):
    source, is_opaque = write_program(seed)
    path = tmp_path / f"program_{seed}.py"
    path.write_text(source)
    produced, ending = run_plainly(path)
    module = load(path, produce)
    monkeypatch.setitem(sys.modules, path.stem, module)
    tracks = seed % 5 == 0
    if is_opaque or is_nested_too_deeply(module, tracks):
        warnings.simplefilter("ignore", PerformanceWarning)
    else:
        monkeypatch.setattr(_replay, "play", lambda _: pytest.fail("a copy needed the tape"))

    task = TapedTask(module.main, 3, [4, 5])
    if tracks:
        task.track(list)
    spares = []
    for step in range(min(len(produced), COPIED_STEPS) + 1):
        twin = pickle.loads(pickle.dumps(task)) if step % 7 == 3 else task.copy()
        assert run_task(twin, step) == (produced[step:], ending), f"copied at step {step}"
        if step % 3 == 2:  # Go on with a copy, so that copies of copies are checked too.
            spares.append((task, step))
            task = task.copy()
        if step < len(produced):
            assert task.consume(reply(step)) == produced[step]
    for spare, step in [*spares, (task, min(len(produced), COPIED_STEPS + 1))]:
        assert run_task(spare, step) == (produced[step:], ending), f"left at step {step}"
