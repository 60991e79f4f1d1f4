import json
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from examples import endive, outbreak, phylogeny, volatility
from ppl import SIS, SMC, BackwardSmoother
from tests.models import regression, regression_posterior
from tests.speed import slow, slow_if
from tests.statistics import agrees, evidence_agrees, mean_agrees, replicates

EXAMPLES = Path(outbreak.__file__).parent
# The arguments for a small run of each example, and some words that it prints.
SMALL = {
    "afterglow.py": ("--frames 200", "200 frames of 48 x 48"),
    "detector.py": ("maps.png --rows 2", "The maps are in maps.png"),
    "endive.py": ("", "adjusted: log pseudo-evidence"),
    "epidemic.py": ("--particles 2000", "under a lockdown"),
    "online_filter.py": ("", "the same as an unbroken run: True"),
    "outbreak.py": ("--particles 5000", "lowest effective sample size"),
    "phylogeny.py": ("--draws 20", "50 species"),
    "pixel_biases.py": ("--rows 2 --draws 100", "of the true biases"),
    "regression.py": ("--particles 2000", "SMC: 2,000 particles"),
    "reservoir.py": ("", "meets  80% of demand"),
    "robust_filter.py": ("--particles 50", "robust  error"),
    "smoothed_volatility.py": ("--particles 2000", "The peak was within ten days"),
    "tracker.py": ("--particles 5000", "the heaviest particle's"),
    "volatility.py": ("--particles 1000", "300 returns"),
    "volatility_parameters.py": ("--draws 50 --warmup 50", "A shock to the volatility halves"),
}


@pytest.fixture
def run_here(monkeypatch, tmp_path, capsys):
    """Runs an example in this process, which spares the seconds of a start."""
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.chdir(tmp_path)

    def run(name, arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments.split()])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return run


@pytest.fixture
def run_example(pytestconfig):
    def run(name, *arguments, code=0):
        command = [
            sys.executable,
            "-W",
            "error",
            pytestconfig.rootpath / "examples" / name,
            *arguments,
        ]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == code, done.stderr
        return done.stdout + done.stderr

    return run


def figures(label, output):
    return [float(x) for x in re.findall(r"-?\d+\.\d+", re.search(f"{label}(.*)", output)[1])]


@pytest.mark.parametrize("name", sorted(path.name for path in EXAMPLES.glob("*.py")))
def test_each_example_runs_at_a_small_size(run_here, name):
    arguments, expected = SMALL[name]
    assert expected in run_here(name, arguments)


def test_a_short_afterglow_gradient_matches_finite_differences(run_here):
    output = run_here("afterglow.py", "--frames 100")
    for name in ("theta", "gain", "decay"):
        slope, expected = figures(f"  {name}", output)
        assert slope == pytest.approx(expected, rel=1e-4) and abs(slope) > 1


@pytest.mark.parametrize(
    ("name", "option"),
    [
        ("afterglow.py", "--frames"),
        ("detector.py", "--rows"),
        ("regression.py", "--particles"),
        ("robust_filter.py", "--particles"),
        ("volatility_parameters.py", "--draws"),
    ],
)
def test_a_size_of_zero_is_refused(run_here, name, option, capsys):
    with pytest.raises(SystemExit):
        run_here(name, f"{option} 0")
    assert f"{option} must be at least 1" in capsys.readouterr().err


@slow
def test_the_tomato_survey(run_example, data_file):
    output = run_example("outbreak.py", data_file("tomato_tswv_1929.csv"))
    # Four standard deviations of each estimate at 20,000 particles.
    assert figures("log evidence", output)[0] == pytest.approx(-1882.6898, abs=4 * 0.07)
    assert figures("coupling", output)[0] == pytest.approx(0.15235, abs=4 * 0.002)
    assert figures(r"bias\[2\]", output)[0] == pytest.approx(-0.92351, abs=4 * 0.005)


@slow
def test_the_simulated_survey_recovers_its_true_values(run_example):
    output = run_example("outbreak.py", "--particles", "5000")
    for label in ("coupling", r"bias\[0\]", r"bias\[2\]"):
        mean, spread, _, _, truth = figures(label, output)
        assert abs(mean - truth) < 4 * spread < 0.5


RATES = ["1997-01-02,0.50", "1997-01-03,0.55", "1997-01-06,0.44"]
SPACED = ["Jul.Day YYYY/MM/DD Wdy GBP/USD", "1 1997/01/02 Thu 0.5", "2 1997/01/03 Fri 0.55"]
SPACED += ["5 1997/01/06 Mon 0.44"]


@pytest.mark.parametrize(
    "lines",
    [
        ["Date,Rate", *RATES[::-1]],
        ["Rates of 1997", "", "date,close", *RATES, ",", "Average,0.4967", "Source: a bank, 2015"],
        ["Exchange rates", *SPACED, "Downloaded in March 2015", "(C) 2015 by a bank"],
        ["rate;volume;date", "0,55;7;1997-01-03", "0,5;8;1997-01-02", '"0,44";9;19970106'],
    ],
)
def test_rates_are_read_by_column_and_sorted_by_date(lines, tmp_path):
    (tmp_path / "rates").write_text("\r\n".join(lines), "utf-8-sig")
    assert volatility.read_returns(tmp_path / "rates") == pytest.approx(100 * np.log([1.1, 0.8]))


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        (RATES, "no line is a header"),
        (["date,rate,close", *RATES], "several of rate, close"),
        (["date,rate", *RATES, "07/01/1997,0.5"], "line 5: the date must be"),
        (["date,rate", *RATES, "1997-01-07,n/a"], "line 5: the rate must be"),
        (["date,rate", *RATES, "1997-01-07,0,5"], "line 5 does not have one cell"),
        (["date,rate", *RATES, RATES[0]], "line 5: 1997-01-02 is also on line 2"),
        (["date,rate", RATES[0], "holiday", *RATES[1:]], "line 3 lies among the rates"),
        ([*SPACED, "Fetched 2015/03/01 at 14"], "jumps from 0.44 on line 4 to 14 on line 5"),
        (["date,rate", RATES[0]], "fewer than two"),
    ],
)
def test_unreadable_rates_name_the_line(lines, words, tmp_path):
    (tmp_path / "rates").write_text("\n".join(lines))
    with pytest.raises(ValueError, match=words):
        volatility.read_returns(tmp_path / "rates")


def test_the_column_of_the_rates_may_be_named(tmp_path):
    (tmp_path / "rates").write_text("date,close,Adj Close\n1997-01-02,1,1\n1997-01-03,1,2")
    assert volatility.read_returns(tmp_path / "rates", "adj close") == pytest.approx([69.3147])


@slow
def test_gbp_usd(data_file):
    y = volatility.read_returns(data_file("gbp_usd_1997_1999.txt"))
    results = replicates(SMC, volatility.volatility(y), runs=40, particles=4000)
    assert len(y) == 750 and evidence_agrees(results, -492.4542)
    assert agrees([r.log_evidence for r in results], -492.4542) and mean_agrees(
        results, ("x", 749), -1.8345
    )
    assert np.std([r.log_evidence for r in results]) < 0.5


@slow
def test_smoothed_gbp_usd(data_file):
    y = volatility.read_returns(data_file("gbp_usd_1997_1999.txt"))
    results = replicates(BackwardSmoother, volatility.volatility(y), runs=10, particles=5000)
    means = [result.mean("x")[[0, 100, 374, 749]] for result in results]
    assert agrees(means, [-1.2978, -1.4851, -1.6877, -1.8345], ceiling=0.08)
    assert np.std(means, axis=0).max() < 0.04


@slow
def test_the_afterglow_gradient_matches_finite_differences_in_little_memory(run_example):
    output = run_example("afterglow.py")
    assert "10,000 frames" in output and figures("memory of", output)[0] < 48
    for name in ("theta", "gain", "decay"):
        slope, expected = figures(f"  {name}", output)
        assert slope == pytest.approx(expected, rel=1e-5) and abs(slope) > 1


@pytest.mark.parametrize("sampler", [SIS, SMC])
@slow
def test_the_regression_against_quadrature(sampler):
    log_evidence, means = regression_posterior()
    results = replicates(sampler, regression(), runs=20, particles=5000)
    assert evidence_agrees(results, log_evidence)
    assert all(mean_agrees(results, *pair) for pair in means.items())


@slow
def test_the_adjusted_endive_posterior_has_the_sandwich_spread(run_example, data_file):
    output = run_example("endive.py", data_file("besag_endive.tsv"))
    raw, adjusted = (figures("coupling", part) for part in output.split("adjusted:"))
    # Four standard errors at 4,000 particles.
    assert [raw[0], adjusted[0]] == pytest.approx([0.8431, 0.8424], abs=0.006)
    assert [raw[1], adjusted[1]] == pytest.approx([0.0651, 0.0878], rel=0.05)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "must name the columns"),
        ("col,row,disease\n1,1,Y\n2,2,N", "2 of the 2 x 2"),
        ("col,row,disease\n1,1,Y\n1,1,N", "plant 2 is listed twice"),
        ("col,row,disease\n1,0,Y", "counted from 1"),
    ],
)
def test_a_bad_endive_table_is_refused(text, words, tmp_path):
    (tmp_path / "field.csv").write_text(text)
    with pytest.raises(ValueError, match=words):
        endive.read_field(tmp_path / "field.csv")


@slow
def test_the_volatility_parameters_cover_their_true_values(run_example):
    output = run_example("volatility_parameters.py")
    for label, truth in (("\nmu", -1.02), ("\nrho", 0.9702), ("\nsigma", 0.178)):
        mean, spread, *_ = figures(label, output)
        assert abs(mean - truth) < 3 * spread


@pytest.mark.parametrize("arguments", ["--particles 150", pytest.param("", marks=slow)])
def test_the_robust_plugin_rescues_the_filter(run_here, arguments):
    output = run_here("robust_filter.py", arguments)
    assert figures("robust", output)[0] < 0.2 < figures("plain", output)[0]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("regression.py", "SMC: 20,000 particles"),
        ("volatility.py", "300 returns"),
        ("smoothed_volatility.py", "The peak was within ten days"),
        ("reservoir.py", "meets  80% of demand"),
    ],
)
@slow_if(lambda name: name != "reservoir.py")
def test_the_other_examples_run(run_example, name, expected):
    assert expected in run_example(name)


TABLE = "x,y,t,i\n1,1,1,0\n1,2,1,1\n1,1,2,1\n1,2,2,1\n"


@pytest.mark.parametrize(
    "data",
    [
        TABLE.encode(),
        TABLE.replace(",", ";").replace("\n", "\r\n").encode("utf-8-sig"),
        TABLE.replace(",", "\t").replace("\n", "\n\n").upper().encode("utf-16"),
        b'Enqu\xeate\r\r"I"; note ;T;Y;X\r1;"a;b";10;2;1\r;;;;\r'
        b"1,0;;10;1;1\rTRUE;;9,5;2;1\r0;;9,5;1;1",
        TABLE.replace(",1,0", ",1929-12-18,0")
        .replace("2,1,1", "2,1929-12-18,1")
        .replace(",2,1\n", ",1930-01-02,1\n")
        .encode(),
    ],
)
def test_tables_as_people_save_them(tmp_path, data):
    (tmp_path / "table").write_bytes(data)
    assert outbreak.read_frames(tmp_path / "table").tolist() == [[[False, True]], [[True, True]]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "line 1: expected a header"),
        (TABLE.replace(",i", ",ill"), "line 1: .* lacks i$"),
        ("x,y,t,i\n", "no rows"),
        (TABLE + "\n2,1,1,2\n", "line 7: i must be 0 or 1, got '2'"),
        (TABLE + "2,1.5,1,0\n", "line 6: y must be a whole number"),
        (TABLE + "2,1,01/02/2024,0\n", "line 6: t must be"),
        (TABLE + "#N/A,1,1,0\n", "line 6: x must be a whole number"),
        (TABLE + "2,1,1\n", "line 6: 3 cells"),
        (TABLE + "1,2,1,0\n", "line 6: .* also on line 3"),
        (TABLE + "1000000000000,1,1,0\n", "no row for x=2, y=1, t=1"),
    ],
)
def test_an_unreadable_table_names_the_line(tmp_path, text, message):
    (tmp_path / "table").write_text(text)
    with pytest.raises(outbreak.TableError, match=message):
        outbreak.read_frames(tmp_path / "table")


@slow
def test_errors_reach_the_user_without_a_traceback(run_example, tmp_path):
    assert run_example("outbreak.py", tmp_path / "absent.csv", code=1).startswith("cannot read")
    assert "particles must be between 1" in run_example("outbreak.py", "--particles", "0", code=2)


@slow
def test_the_detector(run_example, tmp_path):
    output = run_example("detector.py", tmp_path / "maps.png")
    independent, coupled, truth = (
        figures(f"  {name}", output)[0] for name in ("independent", "coupled", "true model")
    )
    assert independent < coupled < truth and truth - coupled < coupled - independent
    assert min(figures(name, output)[0] for name in ("true bias", "true mean coupling")) > 0.7
    error, drift = figures("Offset", output)
    assert error < drift and (tmp_path / "maps.png").read_bytes().startswith(b"\x89PNG")


@slow
def test_the_online_filter_stops_and_resumes(run_example, tmp_path):
    whole = run_example("online_filter.py")
    assert whole.endswith("the same as an unbroken run: True\n")
    calls = [run_example("online_filter.py", tmp_path / "state.ppl") for _ in range(2)]
    assert "starting at day 250" in calls[1] and whole.startswith("".join(calls))
    (tmp_path / "state.ppl").write_text("day,return\n")
    assert "not a save file" in run_example("online_filter.py", tmp_path / "state.ppl", code=1)


@slow
@pytest.mark.filterwarnings("ignore::ppl.DiagnosticWarning")
def test_the_kingfishers(data_file):
    m = phylogeny.phylogeny(*phylogeny.read_tree(data_file("alcedinidae.json")))
    known = m.fix({"birth": 0.2, "turnover": 0.5})
    assert evidence_agrees(replicates(SMC, known, runs=40, particles=20_000), -304.7453)
    results = replicates(SMC, m, runs=30, particles=200_000)
    assert evidence_agrees(results, -305.962, ceiling=0.4)
    assert mean_agrees(results, "birth", 0.1423, 0.01) and mean_agrees(
        results, "turnover", 0.1686, 0.05
    )


LEAF = {"age": 0}


@pytest.mark.parametrize(
    ("tree", "rho", "words"),
    [
        ({"age": 2, "left": LEAF, "right": LEAF}, 0, "a `rho` above 0"),
        ({"age": 2, "left": LEAF}, 1, "needs an `age`"),
        ({"age": 2, "left": LEAF, "right": {"age": 1}}, 1, "a leaf is a living species"),
        ({"age": 2, "left": LEAF, "right": {"age": 3, "left": LEAF, "right": LEAF}}, 1, "got 3"),
    ],
)
def test_a_bad_tree_is_refused(tree, rho, words, tmp_path):
    (tmp_path / "tree").write_text(json.dumps({"tree": tree, "rho": rho}), "utf-8-sig")
    with pytest.raises(ValueError, match=words):
        phylogeny.read_tree(tmp_path / "tree")
