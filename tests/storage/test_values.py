"""A value comes back from a file as it went in, or is refused."""

import datetime
import typing
import zoneinfo

import numpy as np
import pandas as pd
import pytest

from ppl import SaveFileError
from ppl.modeling._inventory import Inventory
from ppl.storage import _archive
from ppl.storage._section import Section
from ppl.storage._values import Codec
from tests.resuming import Y, drifting

PARIS = zoneinfo.ZoneInfo("Europe/Paris")


def through_a_file(values, folder):
    codec = Codec(Inventory(drifting(Y)))
    _archive.write(path := folder / "values.ppl", "0", {"list": codec.pack_list(values, "it")})
    return codec.unpack_list(Section(_archive.read(path)[1]), "list")


def test_times_keep_their_zones(tmp_path):
    values = [
        datetime.date(2020, 2, 29),
        datetime.datetime(2020, 1, 1, 12, tzinfo=datetime.UTC),
        *(datetime.datetime(2020, 10, 25, 2, 30, tzinfo=PARIS, fold=fold) for fold in (0, 1)),
        datetime.timedelta(-1, 2, 3),
        pd.Timestamp("2020-01-01"),
        pd.Timestamp("2020-06-01 00:00:00.000000001", tz=PARIS),
        pd.Timedelta("36h"),
        pd.NaT,
    ]
    assert repr(through_a_file(values, tmp_path)) == repr(values)


def test_an_array_keeps_its_order_in_memory(tmp_path):
    (back,) = through_a_file([matrix := np.arange(6.0).reshape(2, 3).T], tmp_path)
    assert (back == matrix).all() and back.strides == matrix.strides


class Reading(typing.NamedTuple):
    value: float

    def doubled(self):
        return 2 * self.value


def test_a_record_whose_methods_would_be_lost_is_refused(tmp_path):
    with pytest.raises(SaveFileError, match="Reading, a class with methods"):
        through_a_file([Reading(1.0)], tmp_path)
