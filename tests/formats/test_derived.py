import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamer.formats.files import file_messages
from streamer.settings.expressions import MAX_DEPTH, MAX_LENGTH
from tests.formats.support import bits, decode, layout_of, read, reasons, rows


def value_of(formula, **record):
    """None where the result is missing."""
    decoded = decode(record, derived={"d": formula}, features=["d"], target="truth")
    return decoded.readings.x[0, 0] if decoded.readings else None


@pytest.mark.parametrize(
    "formula",
    [
        "(a + b) / 2",
        "a**2 / (100 - a)",
        "-a**2 + +b",
        "a // b + a % b",
        "exp(-b) * log(a) + log10(a) - log2(a) + sqrt(a)",
        "sin(a) + cos(b) * tan(pi / 5) + atan2(a, b) + tanh(b) + atan(b)",
        "asin(b / 10) + acos(b / 10) + hypot(a, b, 2)",
        "min(a, b, 0) + max(a, b) + abs(b) + floor(b) + ceil(b) + round(b) + pow(a, b)",
        "a if b < 0 else b",
        "(a > b) + (a == 7) + (a != b) + (b <= -3) + (not a >= 8)",
        "1 if 0 < a <= 7 and (b > 0 or b < -2) else 2",
    ],
)
def test_a_formula_gives_what_python_gives(formula):
    expected = eval(formula, {**vars(math), "a": 7.0, "b": -2.25})
    assert value_of(formula, a=7, b="-2.25") == pytest.approx(expected, rel=1e-14)


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("1 / zero", None),
        ("1 / (1 / zero)", None),
        ("log(zero - 1)", None),
        ("10**400", None),
        ("absent + 1", None),
        ("absent**0", None),
        ("junk * 0", None),
        ("absent > 0", None),
        ("1 if absent > 0 else 2", None),
        ("max(absent, 1)", None),
        ("1 and absent", None),
        ("1 / zero if zero else 5", 5),
        ("where(missing(absent), 3, absent)", 3),
        ("coalesce(absent, junk, 4)", 4),
        ("zero and absent", 0),
        ("absent or 2", 1),
        ("clip(9, zero, 5) + sign(-3)", 4),
    ],
)
def test_an_undefined_result_is_missing_unless_the_rest_decides_it(formula, expected):
    assert value_of(formula, zero=0, junk="error") == expected


def test_a_formula_reaches_nested_fields_and_odd_names():
    record = {"fields": {"t": 1}, "x": [0, 20], "PT08.S1(CO)": 300, "if": 4000}
    assert value_of("fields.t + x[1] + `PT08.S1(CO)` + `if`", **record) == 4321


def test_a_formula_may_build_on_earlier_ones_replace_a_field_and_be_the_target():
    derived = {"t": "t - 273", "double": "2 * t", "ppb": "ppm * 1000"}
    decoded = decode({"t": 283, "ppm": 0.5}, derived=derived, features=["t", "double"], target="ppb")
    assert rows(decoded) == [("k", None, [10, 20], 500)]


def test_missing_codes_and_ranges_apply_before_and_after_a_formula():
    options = {
        "derived": {"d": "a * 2"},
        "features": ["d"],
        "missing": [-9],
        "ranges": {"a": [-50, 9], "d": [-30, 9]},
    }
    decoded = decode({"a": -9}, {"a": 10}, {"a": 5}, {"a": 4}, **options)
    assert reasons(decoded) == [(0, "missing_feature"), (1, "missing_feature"), (2, "out_of_range")]
    assert decoded.rejects[0].detail == "d is undefined where a is -9"
    assert rows(decoded) == [("k", None, [8], None)]


def test_a_file_is_sent_with_its_own_fields_so_that_the_worker_derives_the_same(tmp_path):
    layout = layout_of(derived={"a": "a / 3", "d": "coalesce(b, a)"}, features=["a", "d"])
    batches = read(tmp_path, "a;b;y\n1,5;;2\n2,5;7;\n", layout=layout)
    ((keys, values),) = file_messages(tmp_path / "data.csv", layout)
    assert rows(*batches)[0][2] == [0.5, 0.5]
    assert bits(decode(*values, keys=keys, layout=layout)) == bits(*batches)


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("a ^ 2", r"a\*\*2"),
        ("ln(a)", "no function ln"),
        ("sqrt(a, b)", "takes 1"),
        ("min(a)", "two or more"),
        ("a +", "not a formula"),
        ("pm2.5 * 2", "backticks"),
        ("open('file')", "cannot hold text"),
        ("a.b()", "may hold only"),
        ("[a for a in b]", "may hold only"),
        ("(lambda: 1)()", "may hold only"),
        ("a[b]", "a field is written"),
        ("later + 1", "write later first"),
        pytest.param("-" * MAX_DEPTH + "a", "nests", id="deep"),
        pytest.param("(" * 900 + "a" + ")" * 900, "not a formula", id="brackets"),
        pytest.param("a" * (MAX_LENGTH + 1), "longer than", id="long"),
    ],
)
def test_anything_outside_the_grammar_is_refused_with_the_reason(formula, words):
    with pytest.raises(ValueError, match=words):
        layout_of(derived={"d": formula, "later": "1"})


@given(st.lists(st.sampled_from([*"a1(),+-*/<`.[] ", "**", " if ", " else ", "min(", "not ", "1e308", "1j"])))
def test_any_text_is_refused_or_gives_a_finite_or_missing_value(parts):
    try:
        layout_of(derived={"d": "".join(parts)})
    except ValueError:
        return
    value = value_of("".join(parts), a=2)
    assert value is None or math.isfinite(value)
