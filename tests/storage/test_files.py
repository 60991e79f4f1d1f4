"""A file that is not whole, or is not this model's, is refused; an old one still opens."""

import copy
import io
import json
import os
import pickle
import re
import stat
import sys
import warnings
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ppl
from ppl import SMC, SaveFileError, Shared, Stream, model, observe, sample
from ppl.distributions import Normal
from ppl.ising import Autologistic, Graph
from ppl.storage import _archive
from tests.resuming import SAMPLERS, Y, assert_identical, forgetting, make
from tests.speed import slow, slow_if
from tests.storage import (
    version_1,
    version_1_counts,
    version_1_gradients,
    version_1_search,
    version_1_tables,
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("files")


@pytest.fixture(scope="module")
def saved(folder):
    """For each sampler: the bytes of a file from the middle of its run, its model, its result."""
    found = {}
    for name in SAMPLERS:
        sampler, m = make(name, "compiled")
        for _ in range(27 if "chains" in SAMPLERS[name][2] else 16 if "Smoother" in name else 5):
            sampler.step()
        sampler.save(folder / "whole.ppl")
        found[name] = (folder / "whole.ppl").read_bytes(), m, sampler.run()
    return found


def opened(folder, content, m):
    (path := folder / "trial.ppl").write_bytes(content)
    return ppl.load(path, m)


def rewritten(content, method=zipfile.ZIP_STORED, **changes):
    """With valid checksums. A change is a function of the member's bytes."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(buffer, "w", method) as new:
        for name in old.namelist():
            new.writestr(name, changes.get(name, bytes)(old.read(name)))
    return buffer.getvalue()


def in_json(change):
    def edit(member):
        change(document := json.loads(member))
        return json.dumps(document)

    return edit


def as_npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def test_a_file_is_json_and_plain_arrays(saved):
    for content, _, _ in saved.values():
        with np.load(io.BytesIO(content), allow_pickle=False) as members:
            header = json.loads(members["header.json"])
            json.loads(members["manifest.json"], parse_constant=pytest.fail)
            arrays = [members[name] for name in members.files if not name.endswith(".json")]
        assert (header["format"], header["version"]) == ("ppl", 1)
        assert arrays and all(array.dtype.kind in "biuf" for array in arrays)


@given(data=st.data())
def test_a_truncated_file_is_refused(saved, folder, data):
    content, m, _ = saved[data.draw(st.sampled_from(list(SAMPLERS)))]
    with pytest.raises(SaveFileError, match="truncated"):
        opened(folder, content[: data.draw(st.integers(1, len(content) - 1))], m)


@settings(max_examples=400)
@given(data=st.data())
def test_changed_bytes_are_refused_or_did_not_matter(saved, folder, data):
    content, m, result = saved[data.draw(st.sampled_from(["SMC-no-history", "TemperedSMC"]))]
    start, damaged = data.draw(st.integers(0, len(content) - 1)), bytearray(content)
    damaged[start : start + data.draw(st.integers(0, 8))] = data.draw(st.binary(max_size=8))
    try:
        sampler = opened(folder, damaged, m)
    except SaveFileError as error:
        assert re.search("damaged|truncated", str(error))
    else:
        assert_identical(sampler.run(), result)


def places_in(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from places_in(value[key], (*path, key))


ABSURD = [None, -1, 0, 10**15, 10**30, 0.5, "x", [], {}, [[]], True, {"$float": "nan"}]
ABSURD += [np.zeros(0), np.full(3, 10**12), np.full((2, 2), np.nan), np.array("x")]


@settings(max_examples=400)
@given(data=st.data())
@slow
def test_an_absurd_entry_with_valid_checksums_does_no_harm(saved, folder, data):
    content, m, _ = saved[data.draw(st.sampled_from(list(SAMPLERS)))]
    (path := folder / "edited.ppl").write_bytes(content)
    run, document = _archive.read(path)
    *keys, last = data.draw(st.sampled_from(list(places_in(document))[1:]))
    owner = document
    for key in keys:
        owner = owner[key]
    old = owner[last]
    is_array = type(old) is np.ndarray and old.ndim
    near = [old[:-1], old[:1], old[::-1], old[None]] if is_array else []
    owner[last] = copy.deepcopy(data.draw(st.sampled_from(ABSURD + near)))
    _archive.write(path, run, document)
    with warnings.catch_warnings(action="ignore"):
        try:
            assert type(ppl.load(path, m)).__name__ == document["sampler"]
        except SaveFileError as error:
            assert str(error).startswith(f"cannot load {path}")


class Bomb:
    def __reduce__(self):
        return sys.exit, ("it was executed",)


HUGE = as_npy(np.zeros(3)).replace(b"(3,), }" + b" " * 13, b"(10000000000000,), }")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"header.json": in_json(lambda h: h.update(version=2))}, "newer format version 2"),
        ({"header.json": in_json(lambda h: h.update(format="other"))}, "not a save file"),
        ({"manifest.json": in_json(lambda d: d["options"].update(particles=10**12))}, "absurd"),
        ({"manifest.json": in_json(lambda d: d["options"].update(particles=5 * 10**6))}, "size"),
        ({"manifest.json": lambda _: b"[" * 10**6}, "damaged"),
        ({"0.npy": lambda _: HUGE}, r"declares the size \(10000000000000,\)"),
        ({"0.npy": lambda _: as_npy(np.array([Bomb()]))}, "not a plain array"),
        ({"0.npy": lambda _: bytes(10**7), "method": zipfile.ZIP_DEFLATED}, "declares sizes"),
    ],
)
def test_the_error_says_what_is_wrong(change, message, saved, folder):
    content, m, _ = saved["SMC"]
    with pytest.raises(SaveFileError, match=message):
        opened(folder, rewritten(content, **change), m)


@pytest.mark.parametrize("content", [b"", b"a,b\n1,2\n", pickle.dumps(Bomb()), as_npy(np.ones(9))])
def test_other_files_are_refused(content, folder):
    with pytest.raises(SaveFileError, match=r"empty|not a save file"):
        opened(folder, content, forgetting(Y))


@pytest.mark.skipif(sys.platform == "win32", reason="cannot sync a folder")
def test_a_file_is_on_the_disk_before_it_gets_its_name(tmp_path, monkeypatch):
    path, syncs = tmp_path / "run.ppl", []

    def note(descriptor):
        status = os.fstat(descriptor)
        syncs.append(("folder" if stat.S_ISDIR(status.st_mode) else status.st_size, path.exists()))

    monkeypatch.setattr(os, "fsync", note)
    make("SMC", "tasks")[0].save(path)
    assert syncs == [(path.stat().st_size, False), ("folder", True)]


def test_a_missing_file_and_a_folder(folder):
    with pytest.raises(FileNotFoundError):
        ppl.load(folder / "nothing.ppl", forgetting(Y))
    with pytest.raises(SaveFileError, match="not a regular file"):
        ppl.load(folder, forgetting(Y))


SOURCE = """
from ppl import model, observe, sample
from ppl.distributions import Normal

SCALE, calls = 0.5, []

def shrink(x):
    return 0.9 * x

@model
def level(y, noise=1.0):
    calls.append(1)
    x = 0.0
    for t in range(len(y)):
        x = yield sample(f"x{t}", Normal(shrink(x), SCALE))
        yield observe(Normal(x, noise), y[t])
"""


def defined(path, source):
    path.write_text(source)
    exec(compile(source, str(path), "exec"), namespace := {"__name__": path.stem})
    return namespace["level"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("x = 0.0", "x = 0.1", "another model: the code of the model has changed"),
        ("0.9 * x", "0.8 * x", r"the code of shrink\(\) has changed"),
        ("SCALE, calls = 0.5", "SCALE, calls = 0.6", "other data.*`SCALE` in the model"),
        ("noise=1.0", "noise=2.0", "another model"),
        ("    x = 0.0\n", '    """A level."""\n\n    x = (0.0)  # The start.\n', None),
        ("y, noise=1.0):", "y: list, noise: float = 1.0) -> None:", None),
    ],
)
@pytest.mark.filterwarnings("ignore:level changes the global `calls`")
def test_a_changed_model_is_refused_unless_only_its_looks_changed(old, new, message, tmp_path):
    sampler = SMC(defined(tmp_path / "old.py", SOURCE)(Y), particles=5, history=False)
    sampler.step()
    sampler.save(path := tmp_path / "run.ppl")
    m = defined(tmp_path / "new.py", SOURCE.replace(old, new))(Y)
    if message is None:
        assert_identical(ppl.load(path, m).run(), sampler.run())
        return
    with pytest.raises(SaveFileError, match=message):
        ppl.load(path, m)


@pytest.mark.parametrize("name", ["SMC", "SMC-no-history", "PMMH", "TemperedSMC"])
def test_another_model_or_other_data_is_refused(name, saved, folder):
    content, m, _ = saved[name]
    function = SAMPLERS[name][1]
    for y in (Y[:-1], [*Y[:-1], 0.0], Stream()):
        with pytest.raises(SaveFileError, match=r"other data.*argument `y`"):
            opened(folder, content, function(y))
    with pytest.raises(SaveFileError, match=r"other data.*conditioned"):
        opened(folder, content, m.fix({"x": 0.0}))
    with pytest.raises(
        SaveFileError, match=f"another model, {m.__name__}, and not from forgetting"
    ):
        opened(folder, content, forgetting(Y))


@model
def spatial(field, frame, log):
    bias = yield sample("bias", Normal(log[0], 1.0))
    yield observe(field(np.array([bias, 0.2])), frame)


def test_an_ising_model_counts_and_what_is_shared_is_checked_by_its_effect(tmp_path):
    def made(start, **options):
        return spatial(Autologistic(Graph.grid(3, 3, **options)), np.eye(3) > 0, Shared([start]))

    (sampler := SMC(made(0.0), particles=5, engine="tasks")).step()
    sampler.save(path := tmp_path / "run.ppl")
    assert_identical(ppl.load(path, made(0.0)).run(), sampler.run())
    with pytest.raises(SaveFileError, match="argument `field`"):
        ppl.load(path, made(0.0, neighbours="queen"))
    with pytest.raises(SaveFileError, match=r"another model or other data.*another density"):
        ppl.load(path, made(1.0))


@pytest.mark.parametrize("name", version_1.RUNS)
def test_a_file_of_version_1_opens_whole(name):
    folder = version_1.FOLDER
    expected = json.loads((folder / "expected.json").read_text())[name]
    sampler = ppl.load(folder / f"{name}.ppl", version_1.RUNS[name][1])
    for stage, figures in zip(version_1.stages(sampler), expected, strict=True):
        np.testing.assert_allclose(stage, figures, rtol=1e-7)


@slow_if(lambda name: "compiled" in name)
@pytest.mark.parametrize("name", version_1_tables.RUNS)
def test_a_file_of_version_1_with_pandas_data_opens_whole(name):
    expected = json.loads((version_1.FOLDER / "tables.json").read_text())[name]
    sampler = ppl.load(version_1.FOLDER / f"{name}.ppl", version_1_tables.RUNS[name][0])
    np.testing.assert_allclose(version_1_tables.figures_at_the_end(sampler), expected, rtol=1e-7)


def test_a_finished_smoother_gives_its_paths_though_its_filter_now_draws_other_numbers():
    m, folder = version_1_counts.arrivals(version_1_counts.Y), version_1.FOLDER
    sampler = ppl.load(folder / "smoother_counts.ppl", m)
    expected = json.loads((folder / "smoother_counts.json").read_text())
    assert sampler.done
    for own in (sampler, sampler.copy(), pickle.loads(pickle.dumps(sampler))):
        assert version_1_counts.figures(own.run()) == expected


@pytest.mark.parametrize("name", version_1_gradients.RUNS)
@pytest.mark.filterwarnings("ignore::ppl.DiagnosticWarning")
@slow_if(lambda name: name != "nuts")
def test_a_chain_with_gradients_goes_on_from_its_file(name):
    sampler = ppl.load(version_1.FOLDER / f"{name}.ppl", version_1_gradients.MODEL)
    expected = json.loads((version_1.FOLDER / "gradients.json").read_text())[name]
    result = sampler.run()
    assert version_1_gradients.figures(result) == expected and len(result["scale"]) == 6


@slow
@pytest.mark.filterwarnings("ignore::ppl.DiagnosticWarning")
def test_a_search_goes_on_from_its_file():
    sampler = ppl.load(version_1.FOLDER / "search.ppl", version_1_search.MODEL)
    expected = json.loads((version_1.FOLDER / "search.json").read_text())
    assert version_1_search.figures(sampler) == pytest.approx(expected, rel=1e-12)
    assert sampler.run().log_likelihood > -8


def keys_in(value):
    """The nested keys of a document, apart from those of its values and of its tables of draws."""
    if isinstance(value, list):
        return [keys_in(item) for item in value if isinstance(item, dict) and "name" not in item]
    if isinstance(value, dict) and "rows" not in value:
        return {key: keys_in(item) for key, item in value.items()}
    return None


@pytest.mark.parametrize("name", version_1.RUNS)
def test_a_file_is_written_again_with_the_keys_of_version_1(name, tmp_path):
    old, new = version_1.FOLDER / f"{name}.ppl", tmp_path / "new.ppl"
    with warnings.catch_warnings(action="ignore", category=ppl.DiagnosticWarning):
        ppl.load(old, version_1.RUNS[name][1]).save(new)
    now, then = _archive.read(new)[1], _archive.read(old)[1]
    # An older release passes over the trial, and over digests under labels that it does not have.
    assert not now["model"].pop("constants").keys() & then["model"].pop("constants").keys()
    for chain in now["state"].get("chains", ()):
        assert chain["walk"].pop("pivots") is None  # Only a probability vector has one.
    assert keys_in(now) == keys_in(then) | {"trial": keys_in(now["trial"])}
