"""Imports the optional packages, when they are first needed."""

import importlib
import sys
from typing import Any

# h5py has no wheels for Python 3.15.
USES_NETCDF4 = sys.version_info >= (3, 15)
_WRITER = "netCDF4" if USES_NETCDF4 else '"h5netcdf[h5py]"'
# By the packages' own names, since `ppl` itself is on no index.
_TO_INSTALL = {"arviz": f"arviz {_WRITER}", "pandas": "pandas", "plot": "matplotlib"}


def require(module: str, extra: str, method: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{method}() needs {error.name}. Run `pip install {_TO_INSTALL[extra]}`, or in a clone "
            f'of ppl, `pip install ".[{extra}]"`',
            name=error.name,
        ) from None
