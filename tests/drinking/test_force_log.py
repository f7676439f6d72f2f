import numpy as np
import pytest

from jaxrl_assist.drinking import read_force_log

CLEAN = "time,force\n0.0,0.02\n0.5,1.25\n1.0,-0.015\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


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
    ],
)
def test_other_spellings_give_the_clean_result(read, content):
    assert read(content) == [[0, 0.5, 1], [0.02, 1.25, -0.015]]


@pytest.mark.parametrize("row", ["0.5,", "0.5", "0.5,NaN", "0.5,#N/A", "0.5,n/a"])
def test_a_missing_force_is_kept_for_the_controller_to_see(read, row):
    time, force = read(CLEAN.replace("0.5,1.25", row))
    assert time == [0, 0.5, 1] and np.isnan(force).tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no header row"),
        ("0,1\n1,2\n", "no header row"),
        ("time,force\n", "no samples"),
        (CLEAN.encode("utf-16"), "UTF-16"),
        (CLEAN.replace(".", ","), "line 2 has more cells than the header"),
        (CLEAN.replace("time", "time (ms)"), "'time .ms.' is not time in seconds"),
        (CLEAN.replace("force", "force [µN]").encode("cp1252"), "is not force in newtons"),
        (CLEAN.replace("force\n", "force\nms,N\n"), "line 2: 'ms' is not time"),
        (CLEAN.replace("force\n", "force\ns,%\n"), "line 2: '%' is not force in newtons"),
        (CLEAN.replace("force", "Force (%)"), "is not force in newtons"),
        (CLEAN.replace("force", "force [-]"), "is not force in newtons"),
        (CLEAN.replace("time", "Time (%)"), "is not time in seconds"),
        ("time,force,note\n3,5,9,\n", "line 2 has more cells than the header"),
        ("time force temp\n0 0.3 2.1\n1     2.1\n", "line 3 has 2 cells and the header 3"),
        ("time force temp\n0     2.1\n", "each of its 3 words needs a value"),
        ("note,time,force\n,0,1\n# 2 bump,1,9\n", "line 3 may be a comment or a sample"),
        (CLEAN.replace("force", "force,Force"), "2 columns are named force"),
        (CLEAN.replace("0.5,", "#DIV/0!,"), "line 3: time '#DIV/0!'"),
        (CLEAN.replace("0.5,", ","), "line 3: the time is missing"),
        (CLEAN.replace("0.5,", "2,"), "line 4: time runs backwards"),
        (CLEAN.replace("1.25", "1_25"), "line 3: force '1_25'"),
        (EUROPEAN + "1.000;0\n", "line 5: '1.000' mixes decimal marks"),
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
