"""Imports the optional packages, when they are first needed."""

import importlib
from typing import Any

# By the packages' own names, since `ppl` itself is on no index.
_TO_INSTALL = {"arviz": 'arviz "h5netcdf[h5py]"', "pandas": "pandas", "plot": "matplotlib"}


def require(module: str, extra: str, method: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{method}() needs {error.name}. Run `pip install {_TO_INSTALL[extra]}`, or in a clone "
            f'of ppl, `pip install ".[{extra}]"`',
            name=error.name,
        ) from None
