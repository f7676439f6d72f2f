import numpy as np
import pytest

from jaxrl_assist.drinking import read_force_log
from jaxrl_bridges.text_table import read_table

CLEAN = "time,force\n0.0,0.02\n0.5,1.25\n1.0,-0.015\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def log(header, times=(0, 0.5, 1), forces=(0.02, 1.25, -0.015), row="{},{}"):
    return "\n".join([header, *map(row.format, times, forces)])


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "log.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return [column.tolist() for column in read_force_log(path, **options)]

    return read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        EUROPEAN,
        "\ufeff" + EUROPEAN.upper().replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "  "),
        CLEAN.replace("\n", ",,\n\n,,\n"),
        CLEAN.replace("\n", ",\n").replace("force,", "force"),
        "# " + CLEAN.replace(",", " ") + "# the end\n",
        CLEAN.replace(",", " ").replace("\n", " \n\n"),
        "# time force\n1 0 0.02\n2 0.5 1.25\n3 1 -0.015\n",
        CLEAN.replace("time,force", "# Time in seconds,Force/N"),
        CLEAN.replace("-", "\N{MINUS SIGN}"),
        "Time and force, first trial\nTime vs force\n\n" + CLEAN,
        ("sep=;\nPrüfung 3;\n" + EUROPEAN).encode("cp1252"),
        CLEAN.replace("time,force", " Time (s) , force_N "),
        CLEAN.replace("force\n", "force\n[s],[N]\n# a comment, with a comma\n"),
        "force,note,time\n0.02,sip,0\n1.25,,0.5\n-0.015,,1\n",
        'time,force,note\n0,0.02,"unclosed\n0.5,1.25\n1,-0.015\n',
        'time,force\n"0,0","0,02"\n"0,5 s","1,25 N"\n1,"-1,5E-2"\n',
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace("-", "\N{MINUS SIGN}").encode("utf-16"),
        ("力の測定、一回目\n" + CLEAN).encode("cp932"),
        "Start time: 10:00,Peak force: 1.25 N\nRate,2\n" + CLEAN,
        log("time,force\ns,N") + "\ntime,force\ns,N\n",
        log("Time (s)  Force (N)", row="{} {}"),
        log("Time, s;Force, N", row="{};{}"),
        log('"Latest: Time (s)","Latest: Force (N)"'),
        log("Data Set 1:Time(s),Data Set 1:Force(N)"),
        log("Date and Time,Time (s) Run #1,Force (N) Run #1", row="3/1/2024 10:00:00,{},{}"),
        log("time_ms_run1,Force (N)\n-,-", (0, 500, 1000)),
        log("time,force,note", row='{},{},"a note\nof two lines"'),
        log("timestamp,Force Z (N)"),
        log("t,force,raw force", row="{},{},512"),
        log("Time (ms),Force (N)", (0, 500, 1000)),
        log("millis,forceN", (0, 500, 1000)),
        log("Time (µs),force", (0, 500_000, 1_000_000)).encode("cp1252"),
        log("time,force\nms,mN", (0, 500, 1000), (20, 1250, -15)),
        log("%time,field.wrench.force.z", (0, 500_000_000, 1_000_000_000)),
        log("time,force", ("23:59:59.5", "0:00:00", "00:00:00.500")),
        log("time,force", ("10:59.5", "11:00.0", "11:00.5")),
        log("time,force", ("1/2/24 11:59:59.5 PM", "1/3/24 12:00:00 AM", "1/3/24 12:00:00.5 AM")),
        log("time,force", ("2024-02-29 23:59:59.5", "2024-03-01", "2024-03-01T00:00:00.5")),
        log("time,force", [f"2024-03-31T{t}" for t in ("01:59:59.5+01", "01:00Z", "01:00:00.5Z")]),
    ],
)
def test_other_spellings_give_the_clean_result(read, content):
    assert np.allclose(read(content), [[0, 0.5, 1], [0.02, 1.25, -0.015]], rtol=1e-12, atol=0)


@pytest.mark.parametrize(
    ("content", "newtons"),
    [
        ("time,Force (kN)\n0,2", 2000),
        ("time,force_lbf\n0,2", 8.896443),
        ("time,Load [gf]\n0,2", 0.0196133),
        ("time,force\n0,2 kgf", 19.6133),
        ("time,force,unit\n0,2,ozF", 0.5560277),
        ("Units: lbF\nReading\tLoad\tTime\n1\t2\t0", 8.896443),
    ],
)
def test_a_unit_is_converted_wherever_it_is_stated(read, content, newtons):
    assert read(content) == [[0], [pytest.approx(newtons)]]


@pytest.mark.parametrize("per_second", [1, 10**3, 10**6, 10**9])
def test_unix_timestamps_show_their_unit(read, per_second):
    times = [(1_709_287_200 + second) * per_second for second in range(3)]
    elapsed = np.subtract(read(log("timestamp,force", times))[0], 1_709_287_200)
    assert elapsed == pytest.approx([0, 1, 2], abs=1e-6)


@pytest.mark.parametrize(
    ("content", "flag", "options"),
    [
        ("time,Fx,Fz\n2,9,3", "--force-column", {"force_column": "fz"}),
        ("Time (s),Force (N),Time (s)\n0,3,2", "--time-column", {"time_column": 3}),
        ("Zeit (ms);Force (N)\n2000;3", "--time-column", {"time_column": "Zeit"}),
        ("9,3,2\n", "--time-column", {"time_column": 3, "force_column": "2"}),
        ("time,Force (RAW)\n2,-6", "--force-scale", {"force_scale": -0.5}),
        ("time,force_adc\n2,6", "--force-scale", {"force_scale": 0.5}),
        ("timestamp,force\n2000,3", "--time-scale", {"time_scale": 0.001}),
    ],
)
def test_an_ambiguous_log_names_the_option_that_settles_it(read, content, flag, options):
    with pytest.raises(ValueError, match=flag):
        read(content)
    assert read(content, **options) == [[2], [3]]


@pytest.mark.parametrize("row", ["0.5,", "0.5", "0.5,NaN", "0.5,#N/A", "0.5,n/a"])
def test_a_missing_force_is_kept_for_the_controller_to_see(read, row):
    time, force = read(CLEAN.replace("0.5,1.25", row))
    assert time == [0, 0.5, 1] and np.isnan(force).tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no header row"),
        ("0,1\n1,2\n", "no header row"),
        ("time,force\n", "no rows"),
        (CLEAN.replace(".", ","), "line 2 has more cells than the header"),
        (CLEAN.replace("force\n", "force\ns,%\n"), "'force' is in '%': give --force-scale"),
        (CLEAN.replace("force", "Force (%)"), "--force-scale"),
        (CLEAN.replace("force", "force [-]"), "--force-scale"),
        (log("time,force", (45352.41667, 45352.41668)), "may count days"),
        (log("timestamp,Sample time (ms),force", row="{},5,{}"), "--time-column"),
        (CLEAN.replace("force", "Force (N)\ns,kN"), "is in 'N' and 'kN'"),
        (CLEAN.replace("time", "Time (%)"), "--time-scale"),
        (CLEAN + "ms,N\n2000,1\n", "line 5: 'ms' is no time"),
        (log("time,force", ("10:00", "10:01")), "line 2: the time '10:00' is unclear"),
        (log("time,force", ("1/2/24 9:00:00", "2/2/24 9:00:01")), "line 3: .* is unclear"),
        (log("time,force", ("10:00:01", "10:00:00")), "line 3: time runs backwards"),
        ("time,force,note\n3,5,9,\n", "line 2 has more cells than the header"),
        ("time force temp\n0 0.3 2.1\n1     2.1\n", "line 3 has 2 cells and the header 3"),
        ("time force temp\n0     2.1\n", "line 2 has 2 cells and the header 3"),
        ("note,time,force\n,0,1\n# 2 bump,1,9\n", "line 3 may be a comment or a sample"),
        (CLEAN.replace("force", "force,Force"), "--force-column"),
        (CLEAN.replace("0.5,", "#DIV/0!,"), "line 3: the time is missing"),
        (CLEAN.replace("0.5,", ","), "line 3: the time is missing"),
        (CLEAN.replace("0.5,", "2,"), "line 4: time runs backwards"),
        (CLEAN.replace("1.25", "1_25"), "line 3: force '1_25'"),
        (EUROPEAN + "1.000;0\n", "line 5: time '1.000' does not fit the decimal mark ','"),
    ],
)
def test_what_cannot_be_read_surely_is_named(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


def test_a_mark_that_may_group_thousands_needs_the_option(read):
    with pytest.raises(ValueError, match="--decimal"):
        read("time;force\n1.250;1\n")
    assert read("time;force\n1.250;1\n", decimal=".") == [[1.25], [1]]
    assert read("time,force\n3,5,\n", decimal=".") == [[3], [5]]


def test_a_table_of_numbers_is_read_as_a_spreadsheet_saved_it(tmp_path):
    (path := tmp_path / "metrics.csv").write_text("step;loss;\n1;;\n\n2;1,5E-3;\n", "utf-16")
    table = read_table(path, lambda names: "step" in names, "no header")
    columns = {name: table.column(name, str) for name in table.names}
    np.testing.assert_equal(columns, {"step": [1, 2], "loss": [np.nan, 0.0015]})
