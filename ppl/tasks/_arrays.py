"""Copies NumPy arrays so that views stay views of the same memory."""

import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.tasks._copy_errors import UncopyableError

# The read-only arrays whose objects were found to need no copies, such as those of a model's data.
_unchanging = weakref.WeakValueDictionary[int, Any]()
_WRITEABLE = 0x400  # Among NumPy's flags.


def copy_array(copier: Any, array: Any) -> Any:
    owner = memory_owner(array)
    if not owner.flags.writeable and array.flags.writeable:
        raise UncopyableError("a writable view of a read-only array")
    if copier.memo.get(id(owner)) is owner:
        return array
    if not owner.flags.writeable and (not owner.dtype.hasobject or id(owner) in _unchanging):
        return array
    if owner is array:
        copier.array_bytes += array.nbytes
        twin = copier.memo[id(array)] = (
            array.copy() if isinstance(array, np.void) else np.ndarray.copy(array, "K")
        )
        if array.dtype.hasobject:
            has_own = _copy_elements(copier, np.asarray(twin))
            if not array.flags.writeable and not has_own:
                copier.memo[id(array)] = _unchanging[id(array)] = array
                return array
            twin.setflags(write=array.flags.writeable)
    else:
        if (twin_owner := copier.copy(owner)) is owner:
            return array
        if not owner.flags.forc and twin_owner.strides != owner.strides:
            raise UncopyableError("a view of memory that NumPy does not own")
        try:
            twin = copier.memo[id(array)] = make_view(twin_owner, *view_recipe(array, owner))
        except TypeError as error:
            raise UncopyableError(f"an array view ({error})") from error
    if attributes := getattr(array, "__dict__", None):
        vars(twin).update(copier.copy(attributes))
    return twin


def _copy_elements(copier: Any, array: Any) -> bool:
    """Whether any is another object now."""
    has_own = False
    for name in array.dtype.names or ():
        has_own |= _copy_elements(copier, array[name])
    if array.dtype == object:
        for index in np.ndindex(array.shape):
            if (twin := copier.copy(array[index])) is not array[index]:
                array[index], has_own = twin, True
    return has_own


def memory_owner(array: NDArray[Any] | np.void) -> Any:
    """The outermost array of which `array` is a view."""
    owner: Any = array
    link: Any = array
    while (link := getattr(link, "base", None)) is not None:
        if isinstance(link, np.ndarray):
            owner = link
    return owner


def view_recipe(view: NDArray[Any] | np.void, owner: NDArray[Any]) -> tuple[Any, ...]:
    """The arguments, after the owner, with which `make_view` rebuilds `view`."""
    is_record = isinstance(view, np.void) and not view.dtype.hasobject
    array = np.frombuffer(view, view.dtype).reshape(()) if is_record else np.asarray(view)
    offset = array.__array_interface__["data"][0] - owner.__array_interface__["data"][0]
    # Reading `flags.writeable` warns for a result of `np.broadcast_arrays`.
    writeable = bool(view.flags.num & _WRITEABLE)
    return type(view), offset, array.shape, array.strides, array.dtype, writeable


def make_view(
    owner: NDArray[Any],
    kind: type,
    offset: int,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    dtype: np.dtype[Any],
    writeable: bool,
) -> Any:
    flat = np.asarray(owner).ravel("K")
    view: NDArray[Any]
    if 0 in shape:
        view = np.empty(shape, dtype)
    elif flat.dtype.hasobject:
        if dtype != flat.dtype:
            raise TypeError("it is a field of an array that holds objects")
        view = np.lib.stride_tricks.as_strided(flat[offset // flat.itemsize :], shape, strides)
    else:
        view = np.ndarray(shape, dtype, flat.view(np.uint8), offset, strides)
    if not writeable:
        view.flags.writeable = False
    if issubclass(kind, np.void):
        return view[()]
    return view if kind is np.ndarray else view.view(kind)
