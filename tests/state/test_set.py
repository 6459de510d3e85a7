"""`state set`, with tables as people save them."""

import pytest

from tests.files import HEADER, command, csv_rows, write


@pytest.fixture
def tool(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "config.toml", 'name = "test"')

    def tool(name, *arguments, state="fleet.db", status=0):
        return command("state", name, "config.toml", *arguments, "--state", state, status=status)

    return tool


@pytest.fixture
def load(tool, tmp_path):
    return lambda text, status=0: tool("set", write(tmp_path / "table.csv", text), status=status)


def replay(tmp_path, *rows):
    data = write(tmp_path / "data.csv", HEADER, *rows)
    return command("replay", "config.toml", data, "--state", "fleet.db").lines


@pytest.mark.parametrize(
    "text",
    [
        "key,intercept,x\n007,-1.5,1250.25\n",
        "\N{BYTE ORDER MARK}X;Key;Intercept\r\n1.250,25;007;-1,5\r\n;;\r\n",
        'Factory sheet, lot 7\n\nkey,serial,intercept,x,\n"007", S1 , \N{MINUS SIGN}1.5 ,"1,250.25",',
        "key\tintercept\tx\tnoise_std\n007\t-15e-1\t1250.25\tN/A\n",
    ],
)
def test_a_table_gives_the_same_curve_however_it_was_saved(load, tmp_path, text):
    load(text)
    [prediction] = replay(tmp_path, "007,1700000000,2,\n")
    assert (prediction["mean"], prediction["status"]) == (pytest.approx(2499), "borrowed")


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("b,1,oops,", "x is 'oops'"),
        ("b,1,,", "x is empty"),
        ("b,1,1e999,", "too large"),
        ("b,1,2,-1", "negative"),
        ("b,1,2,5,0,1", "6 cells"),
        ("a,1,2,", "on line 2 too"),
        (",1,2,", "key is empty"),
    ],
)
def test_a_bad_row_is_named_and_nothing_is_loaded(load, tool, row, cause):
    message = load(f"key,intercept,x,noise_std\na,1,2.5,\n{row}\n", status=2).stderr
    assert "line 3" in message and cause in message
    assert tool("list").lines == []


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("key,intercept,slope\na,1,2", "no column 'x'"),
        ("key,intercept,x,x^2\na,1,2,3", "no such term"),
        ("key,intercept,x,X\na,1,2,3", "more than one column"),
        ("serial,intercept,x\na,1,2", "the column 'key'"),
        ("key;intercept;x\na;1;1,250", "input.decimal"),
        ("key,intercept,x\n", "no row"),
    ],
)
def test_a_table_that_could_be_misread_is_refused(load, text, cause):
    assert cause in load(text, status=2).stderr


def test_standard_errors_and_noise_set_the_interval_and_a_calibration_overrides_the_curve(load, tmp_path):
    load("key,intercept,x,std_error(intercept),std_error(x),noise_std\na,0,5,0.3,0.1,1.2\n")
    first, *later = replay(tmp_path, "a,1699999999,4,\n", *csv_rows(40, ["a"]))
    assert first["variance"] == pytest.approx(0.3**2 + 0.4**2 + 1.2**2, rel=0.5)
    assert "outlier" not in [each["status"] for each in later]
    assert later[-1]["mean"] == pytest.approx(later[-1]["y"], abs=0.5)


def test_an_export_loads_again_without_its_keys_that_had_no_curve(tool, tmp_path):
    replay(tmp_path, *csv_rows(60, ["=a", "'=a", "'b"]), "new,1700000000,1,\n")
    tool("export", "table.csv")
    assert "1 keys that had no curve" in tool("set", "table.csv", state="copy.db").stderr
    assert [line["key"] for line in tool("list", state="copy.db").lines] == ["'=a", "'b", "=a"]
    assert tool("show", "=a", state="copy.db").lines[0]["mean"] == pytest.approx(
        tool("show", "=a").lines[0]["mean"]
    )


def test_the_header_shows_the_length_of_a_list_before_any_reading(load, tmp_path):
    load("key,intercept,x[0],x[1]\na,1,2,3\n")
    data = write(tmp_path / "data.jsonl", '{"key": "a", "x": [1, 1]}\n')
    assert command("replay", "config.toml", data, "--state", "fleet.db").lines[0]["mean"] == pytest.approx(6)
