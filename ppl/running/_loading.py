"""Opens a save file."""

from typing import Any

from ppl._checks import check_threads, guess
from ppl.accumulators import resolve_plugins
from ppl.errors import SaveFileError
from ppl.modeling import Inventory, Model, require_model
from ppl.particles import describe_resampler
from ppl.running._migration import forget_stray_densities
from ppl.running._sampler import SAMPLERS, FilePath, Loading
from ppl.storage import Codec, Misfit, Section, archive, identity

_OPTIONS = {"accumulators", "resampler", "threads"}


def load(path: FilePath, model: Model[Any], **code: Any) -> Any:
    """The sampler that was saved at `path`, ready to go on to the result that it would have had.

    `model` is the same model on the same data. Options that are code are not in the file, so pass
    them again: `accumulators`, and a `resampler` that is a function. `threads` may be changed.
    """
    source, model = archive.as_path(path), require_model(model)._on_its_own()
    if unknown := min(code.keys() - _OPTIONS, default=None):
        hint = guess(unknown, _OPTIONS) or f"; {unknown} is in the file"
        raise TypeError(f"load takes only accumulators, resampler and threads{hint}")
    code["accumulators"] = resolve_plugins(code.get("accumulators", ()))
    check_threads(code.get("threads"))
    try:
        run, document = archive.read(source)
        return _sampler_from(Section(document), run, model, code)
    except SaveFileError as error:
        raise SaveFileError(f"cannot load {source}: {error}") from error.__cause__


def _sampler_from(document: Section, run: str, model: Model[Any], code: dict[str, Any]) -> Any:
    inventory = Inventory(model)
    digests = identity.identity_of(model, inventory)
    identity.require_same(document["model"], digests, inventory)
    identity.require_same_plugins(
        document.sections("accumulators"), identity.plugin_identities(code["accumulators"])
    )
    document.require("sampler", document.get("sampler", str) in SAMPLERS)
    kind, options = SAMPLERS[document.get("sampler", str)], document["options"].entries
    _require_resampler(options, code)
    engine = document.get("engine", str) if document.has("state") else None
    document.require("engine", engine in (None, "tasks", "compiled"))
    loading = Loading(document.count("key"), engine)
    try:
        (sampler := object.__new__(kind))._loading = loading
        kind.__init__(sampler, model, **(kind._arguments_from(_with_tuples(options)) | code))
    except (LookupError, TypeError, ValueError) as error:
        raise archive.damaged(f"it declares an absurd option: {error}") from None
    vars(sampler).update(_run_id=run, _identity=digests)
    try:
        try:
            sampler._resume(document, Codec(inventory))
        except Misfit:
            if not forget_stray_densities(document, inventory):
                raise
            sampler._loading = loading._replace(checks_draws=False)
            sampler._resume(document, Codec(inventory))
    except (SaveFileError, Warning):
        raise
    except Exception as error:
        raise SaveFileError(
            "the file was saved from another model or other data, or is damaged: "
            f"{error if isinstance(error, Misfit) else repr(error)}"
        ) from error
    sampler._loading = None
    return sampler


def _with_tuples(value: Any) -> Any:
    """JSON has made lists of them, and a name with indices must be one."""
    if isinstance(value, dict):
        return {key: _with_tuples(item) for key, item in value.items()}
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value


def _require_resampler(options: dict[str, Any], code: dict[str, Any]) -> None:
    saved, given = options.get("resampler"), code.get("resampler")
    if isinstance(saved, dict) and not (callable(given) and describe_resampler(given) == saved):
        raise SaveFileError(
            f"the run used the function {saved.get('function')} to resample; pass it again, as in "
            "load(path, model, resampler=...)"
        )
    if not isinstance(saved, dict) and "resampler" in code and given != str(saved):
        raise SaveFileError("the run used no function of your own to resample; leave that out")
