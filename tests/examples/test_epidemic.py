"""The epidemic example reads a file as people save it, or says what is wrong with it."""

import re
import sys

import numpy as np
import pandas as pd
import pytest

from examples import epidemic
from tests.speed import slow

CLEAN = "date,cases\n2024-01-24,9\n2024-01-25,\n2024-01-26,100000\n"


def read(tmp_path, content, *options):
    (path := tmp_path / "cases.csv").write_bytes(
        content if type(content) is bytes else content.encode()
    )
    return epidemic.read_cases(path, *options)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n").replace(",", ";") + ";\r\n\r\n",
        '"","Date"," Cases "\n"1","2024-01-26",1e+05\n"2","2024-01-25",NA\n"3","2024-01-24",9\n',
        "cases\tnote\tdate\n9.0\tcaf\xe9\t2024-01-24 00:00\n"
        " \t\t2024-01-25 00:00\n100000\t\t2024-01-26 00:00",
    ],
)
def test_a_file_as_it_is_saved(tmp_path, content):
    cases = read(tmp_path, content)
    assert np.array_equal(cases, [9, np.nan, 1e5], equal_nan=True)
    assert (cases.index == pd.date_range("2024-01-24", periods=3)).all()


def test_a_week_with_no_row_is_missing(tmp_path):
    cases = read(tmp_path, "date,cases\n1/2/2024,1\n8/2/2024,2\n22/2/2024,3\n", "%d/%m/%Y")
    assert cases.isna().tolist() == [False, False, True, False] and cases.index[2].day == 15


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("2024-01-25", "01/02/2024"), "line 3: date '01/02/2024'.*--date-format"),
        (CLEAN.replace("100000", "100.000"), "line 4: cases '100.000' is no whole number"),
        (CLEAN.replace(",9", ",-9"), "line 2: cases '-9'"),
        (CLEAN.replace("-26", "-24"), "line 4: date '2024-01-24' is on an earlier line"),
        ("date,cases\n2024-01-01,1,234\n2024-01-02,1,240\n", "more cells than the header"),
        (
            "date,cases\n2024-01-01,1\n2024-01-08,1\n2024-01-15,1\n2024-01-17,1",
            "2024-01-17 is out of step",
        ),
        ("Weekly report,\n" + CLEAN, "line 1 must name the columns"),
        (CLEAN.encode("utf-16"), "save it as UTF-8"),
        (CLEAN.replace("2024-01-24", "1024-01-24"), "line 2: date|ten years"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, content)


@slow
def test_the_model_that_made_the_data_passes_its_check(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["epidemic.py", "--figure", str(tmp_path / "a.png")])
    epidemic.main()
    output = capsys.readouterr().out.replace(",", "")
    reported = int(re.search(r"(\d+) reported", output)[1])
    (low, high), (_, most) = re.findall(r"lockdown: \d+ \(90% interval (\d+) to (\d+)", output)
    assert int(most) < int(low) < reported < int(high)
    assert 0 < int(re.search(r"averted: \d+ \(90% interval (\d+)", output)[1]) < int(high)
    assert float(re.search(r"p = (\S+)", output)[1]) > 0.01
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.png", "a_check.png"]
