"""Checks and times the Ising models on each of CuPy, PyTorch and JAX that finds a GPU.

The exit status is 0 if all agree with the CPU kernels, 1 if any does not, and 2 if nothing ran.
"""

import argparse
import functools
import importlib.util
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import array_api_compat
import numpy as np
from timing import best_times, print_heading, report

from ppl.ising import Autologistic, ConditionalIsing, Graph

# Of an error, as a share of the largest expected number.
TOLERANCES = {"float64": 1e-11, "float32": 1e-4}
COVARIATES = 4
# Rows, columns and frames.
TIMED = [(1000, 10, 1), (1000, 100, 1), (1000, 10, 256)]


class Unavailable(Exception):
    """Why a library is left out."""


class Library(NamedTuple):
    """On its last device, so that a machine with several also tests one that is not the default."""

    device: str
    put: Callable[[np.ndarray], Any]
    get: Callable[[Any], np.ndarray]
    # Returns once the device has computed these results.
    wait: Callable[[Any], object]
    jit: Callable[[Any], Any] | None = None


def load_cupy(on_cpu: bool) -> Library:
    if on_cpu:
        raise Unavailable("it has no CPU back end")
    import cupy

    if not cupy.cuda.is_available():
        raise Unavailable("it finds no GPU")
    device = cupy.cuda.Device(cupy.cuda.runtime.getDeviceCount() - 1)

    def put(array: np.ndarray) -> Any:
        with device:
            return cupy.asarray(array)

    name = cupy.cuda.runtime.getDeviceProperties(device.id)["name"].decode()
    return Library(name, put, cupy.asnumpy, lambda _: device.synchronize())


def load_torch(on_cpu: bool) -> Library:
    import torch

    if not (on_cpu or torch.cuda.is_available()):
        raise Unavailable("it finds no GPU")
    torch.set_float32_matmul_precision("highest")
    device = "cpu" if on_cpu else f"cuda:{torch.cuda.device_count() - 1}"
    return Library(
        "the CPU" if on_cpu else torch.cuda.get_device_name(device),
        functools.partial(torch.tensor, device=device),
        lambda tensor: tensor.cpu().numpy(),
        lambda _: on_cpu or torch.cuda.synchronize(device),
    )


def load_jax(on_cpu: bool) -> Library:
    # Or it would take most of the GPU's memory from the other libraries.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_default_matmul_precision", "highest")
    jax.config.update("jax_num_cpu_devices", 2)
    try:
        device = jax.devices("cpu" if on_cpu else "gpu")[-1]
    except RuntimeError:
        raise Unavailable("it finds no GPU") from None
    put = functools.partial(jax.device_put, device=device)
    name = "the CPU" if on_cpu else device.device_kind
    return Library(name, put, np.asarray, jax.block_until_ready, jax.jit)


LOADERS = {"cupy": load_cupy, "torch": load_torch, "jax": load_jax}


class Case(NamedTuple):
    """A function from arrays, on the host or on a device, to a tuple of results."""

    name: str
    call: Callable[..., Any]
    arrays: dict[str, np.ndarray]

    def placed(self, library: Library, dtype: str) -> dict[str, Any]:
        return {
            name: library.put(array.astype(dtype) if array.dtype.kind == "f" else array)
            for name, array in self.arrays.items()
        }


def scoring(name: str, field: Any, frames: int, **changes: np.ndarray) -> Case:
    rng, shape = np.random.default_rng(0), (frames, field.graph.n_nodes)
    arrays = {
        "theta": rng.normal(0.0, 0.1, field.size),
        "y": rng.random(shape) < 0.3,
        "x": rng.normal(size=(frames, COVARIATES)),
    }
    if frames == 1:
        arrays |= {"y": arrays["y"][0], "x": arrays["x"][0]}
    return Case(name, field.value_and_grad, arrays | changes)


def small_cases() -> Iterator[Case]:
    rng, grid = np.random.default_rng(1), Graph.grid(12, 10)
    # With a hub, and a node that has no neighbour.
    ragged = Graph.from_edges(120, [*((0, i) for i in range(1, 60)), *grid.edges[::-3][1:]])
    features, shape = rng.normal(size=(120, 2)), (7, 120)
    ones, where, is_gap = rng.random((3, *shape)) < [[[0.3]], [[0.8]], [[0.05]]]
    detector = ConditionalIsing(grid, COVARIATES)
    survey = Autologistic(grid, features, covariates=COVARIATES)
    fields = {
        "ConditionalIsing": detector,
        "ConditionalIsing, ragged graph": ConditionalIsing(ragged, COVARIATES),
        "ConditionalIsing, no edges": ConditionalIsing(Graph.from_edges(120, []), COVARIATES),
        "Autologistic": survey,
        "Autologistic, spins": Autologistic(ragged, covariates=COVARIATES, spins=True),
        "Autologistic, adjusted": survey.adjusted(ones, rng.normal(size=(7, COVARIATES))),
    }
    for name, field in fields.items():
        yield scoring(name, field, 7)
    for name in ("ConditionalIsing", "Autologistic"):
        field, gaps = fields[name], np.where(is_gap, np.nan, ones)
        yield scoring(f"{name}, one frame of int", field, 1, y=ones[0].reshape(12, 10).astype(int))
        yield scoring(f"{name}, gaps and masks", field, 7, y=gaps, where=where)
        yield scoring(f"{name}, extreme offsets", field, 7, offset=np.linspace(-800, 800, 120))
    arrays = scoring("", detector, 7).arrays
    yield Case("log_pl", lambda **given: (detector.log_pl(**given),), arrays)

    def repacked(theta: Any) -> tuple[Any, ...]:
        parts = detector.unpack(theta)
        return *parts, detector.pack(*parts), detector.pack(*parts[:4], 0.5)

    yield Case("pack and unpack", repacked, {"theta": arrays["theta"]})


def large_cases() -> Iterator[Case]:
    for rows, cols, frames in TIMED:
        field = ConditionalIsing(Graph.grid(rows, cols), COVARIATES)
        yield scoring(f"{rows} x {cols} nodes, {frames} at a time", field, frames)


def variants(library: Library, case: Case) -> Iterator[tuple[str, str, Callable[..., Any]]]:
    for dtype in TOLERANCES:
        yield dtype, dtype, case.call
        if library.jit:
            yield f"{dtype}, jit", dtype, library.jit(case.call)


def fault_of(library: Library, case: Case, dtype: str, call: Callable[..., Any]) -> str | None:
    arrays = case.placed(library, dtype)
    home = array_api_compat.device(arrays["theta"])
    try:
        results = call(**arrays)
        library.wait(results)
    except Exception as error:  # The other checks still tell something.
        return f"{type(error).__name__}: {error}"
    for number, pair in enumerate(zip(results, case.call(**case.arrays), strict=True)):
        result, expected = library.get(pair[0]), np.asarray(pair[1])
        found = array_api_compat.device(pair[0]), result.dtype.name, result.shape
        if found != (wanted := (home, dtype, expected.shape)):
            return f"result {number} is {found}, not {wanted}"
        error = np.abs(result - expected).max() / np.abs(expected).max()
        if not error <= TOLERANCES[dtype]:
            return f"result {number} is off by {error:.1e} of its size"
    return None


def check(library: Library, case: Case) -> bool:
    faults = [
        f"\n    {label}: {fault}"
        for label, dtype, call in variants(library, case)
        if (fault := fault_of(library, case, dtype, call))
    ]
    print(f"  {case.name:<54}{'MISMATCH' if faults else 'agrees'}{''.join(faults)}", flush=True)
    return not faults


def time_case(library: Library, case: Case) -> None:
    """The arrays are on the device beforehand, and each call is waited for."""

    def program(call: Callable[..., Any], arrays: dict[str, Any]) -> Callable[[], object]:
        return lambda: library.wait(call(**arrays))

    out = np.empty_like(case.arrays["theta"])
    programs = {"CPU kernels": functools.partial(case.call, **case.arrays, out=out)}
    for label, dtype, call in variants(library, case):
        programs[label] = program(call, case.placed(library, dtype))
    # One after another, as a GPU that stands idle lowers its clock.
    times = {label: best_times({label: run}, 10)[label] for label, run in programs.items()}
    for label, seconds in times.items():
        report(f"  {label} ({times['CPU kernels'] / seconds:.2f} times)", 1e3 * seconds, "ms")


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpu", action="store_true", help="use the libraries' CPU back ends")
    parser.add_argument("--library", choices=LOADERS, action="append", help="use only this one")
    parser.add_argument("--quick", action="store_true", help="small checks only, and no timing")
    options, agreed = parser.parse_args(arguments), []
    print_heading("Ising value and gradient on other devices")
    for name in options.library or LOADERS:
        try:
            if importlib.util.find_spec(name) is None:
                raise Unavailable("it is not installed")
            library = LOADERS[name](options.cpu)
        except (Unavailable, ImportError) as reason:
            print(f"{name} is left out: {reason}")
            continue
        print(f"{name} {sys.modules[name].__version__} on {library.device}")
        agreed += [check(library, case) for case in small_cases()]
        for case in () if options.quick else large_cases():
            agreed.append(check(library, case))
            if agreed[-1]:
                time_case(library, case)
    if not agreed:
        reason = "No library ran" if options.cpu else "No GPU was found"
        hint = "" if options.cpu else " --cpu runs the same checks on PyTorch's and JAX's CPU."
        print(f"{reason}, so nothing was checked.{hint}")
        return 2
    print(f"{sum(agreed)} of {len(agreed)} cases agree with the CPU kernels.")
    return 0 if all(agreed) else 1


if __name__ == "__main__":
    sys.exit(main())
