"""Dates and durations, as text and integers."""

import datetime
import importlib
import zoneinfo
from collections.abc import Callable
from typing import Any

from ppl.modeling import as_time, is_pandas, is_table_time


def time_parts(value: Any) -> tuple[str, list[Any]] | None:
    """A name among `TIME_MAKERS`, and the arguments for it."""
    kind, zone = type(value), getattr(value, "tzinfo", None)
    if kind is datetime.date:
        return "date", [value.isoformat()]
    if kind is datetime.timedelta:
        return "timedelta", [value.days, value.seconds, value.microseconds]
    if is_table_time(value):
        return "table_time", [value.asm8]
    if is_pandas(value, "Timedelta"):
        return "pandas_timedelta", [value.to_timedelta64()]
    if kind.__name__ == "NaTType":
        return "pandas_timestamp", ["NaT", None, None]
    # A fixed offset is part of the text. A zone with rules goes by its name.
    key = zone.key if isinstance(zone, zoneinfo.ZoneInfo) else None
    if is_pandas(value, "Timestamp"):
        key = key or getattr(zone, "zone", None)  # Before version 3, pandas uses pytz.
    if not (key or zone is None or type(zone) is datetime.timezone):
        return None
    if kind is datetime.datetime:
        return "datetime", [value.isoformat(), key]
    if is_pandas(value, "Timestamp"):
        return "pandas_timestamp", [value.isoformat(), key, value.unit]
    return None


def _datetime(text: str, zone: str | None) -> datetime.datetime:
    moment = datetime.datetime.fromisoformat(text)
    if zone is None:
        return moment
    local = moment.replace(tzinfo=zoneinfo.ZoneInfo(zone))
    return local if local.utcoffset() == moment.utcoffset() else local.replace(fold=1)


def _timestamp(text: str, zone: str | None, unit: str | None) -> Any:
    moment = importlib.import_module("pandas").Timestamp(text)
    moment = moment.as_unit(unit) if unit else moment
    return moment.tz_convert(zoneinfo.ZoneInfo(zone)) if zone else moment


TIME_MAKERS: dict[str, Callable[..., Any]] = {
    "date": datetime.date.fromisoformat,
    "datetime": _datetime,
    "timedelta": datetime.timedelta,
    "table_time": as_time,
    "pandas_timestamp": _timestamp,
    "pandas_timedelta": lambda span: importlib.import_module("pandas").Timedelta(span),
}
