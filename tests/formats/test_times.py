from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamer.formats.cells import Unusable
from streamer.formats.spellings import parse_by_pattern
from streamer.formats.times import TimeReader, iso_text
from tests.formats.support import decode, layout_of, reasons

MOMENT = 1710093600000.0  # date -u -d 2024-03-10T18:00Z +%s000


def times(*cells, **options):
    decoded = decode(*[{"x": 1, "time": cell} for cell in cells], **options)
    assert not decoded.rejects
    return decoded.readings.time.tolist()


def test_the_usual_spellings_give_the_same_time():
    spellings = [
        *(1710093600, 1710093600.0, 1710093600000, 1710093600000000, 1710093600000000000, "1710093600"),
        *("2024-03-10T18:00:00Z", "2024-03-10 18:00:00", "2024-03-10t18:00:00z", "2024-03-10T18:00"),
        *("2024-03-10T19:00:00+01:00", "2024-03-10T13:00:00-0500", "2024-03-10 20:00:00+02"),
        *("2024-03-10T18:00:00.000000000Z", "2024-03-10 18:00:00,000", "20240310T180000Z"),
        *("2024/03/10 18:00", "2024-3-10 6:00 PM", "2024-03-10 18.00.00", "2024-03-10 18:00:00 UTC"),
        *("2024-03-10 19:00:00 +0100", "Sun, 10 Mar 2024 18:00:00 GMT", "10-Mar-24 18:00"),
        *("March 10, 2024 6:00 pm", "2024-03-10 18:00:00 +0000 UTC"),
    ]
    assert times(*spellings) == [MOMENT] * len(spellings)


def test_a_fraction_is_kept_to_the_microsecond_in_every_spelling():
    spellings = [1710093600.123456, 1710093600123456, 1710093600123456000, "2024-03-10T18:00:00.123456Z"]
    assert times(*spellings) == [1710093600123.456] * 4


def test_the_edges_of_a_clock():
    assert times("2024-03-10 24:00", "2024-03-11 12:00 AM", "2024-03-10T23:59:60Z") == [MOMENT + 6 * 36e5] * 3
    assert times("2024-03-10 18.30") == [MOMENT + 18e5]


def test_a_zone_applies_only_to_times_without_an_offset():
    local = ["2024-03-10T14:00:00", "2024-03-10 14:00", "2024-03-10T18:00:00Z", 1710093600]
    assert times(*local, timezone="America/New_York") == [MOMENT] * 4
    assert times(*local, timezone="-04:00") == [MOMENT] * 4


@pytest.mark.parametrize(
    ("cell", "options", "setting"),
    [
        ("10/03/2024 18:00", {}, "input.time_format"),
        ("13/03/2024", {}, "input.time_format"),
        ("24-03-10", {}, "input.time_format"),
        (20240310180000, {}, "input.time_format"),
        ("2024-03-10 18:00 CST", {}, "input.timezone"),
        ("2024-02-30T00:00:00", {}, "input.time_format"),
        ("2024-03-10", {"time_format": "%d/%m/%Y"}, "input.time_format"),
        ("2024-10-27T02:30:00", {"timezone": "Europe/Rome"}, "input.timezone"),
    ],
)
def test_a_doubtful_time_is_not_guessed_and_the_reject_names_the_setting(cell, options, setting):
    decoded = decode({"x": 1, "time": cell}, **options)
    assert reasons(decoded) == [(0, "bad_time")]
    assert setting in decoded.rejects[0].detail


def test_a_pattern_or_a_unit_settles_the_doubt():
    assert times("10/03/2024 18:00", time_format="%d/%m/%Y %H:%M") == [MOMENT]
    assert times(2024031018, "2024031018", time_format="%Y%m%d%H") == [MOMENT] * 2
    assert times(1500, time_unit="ms") == [1500]
    serial = times(45361.79166667, "45361,79166667", time_unit="spreadsheet", timezone="Europe/Rome")
    assert serial == [MOMENT] * 2


def test_a_date_without_its_time_of_day_is_not_midnight():
    decoded = decode({"x": 1, "d": "2024-03-10", "t": "18:00"}, {"x": 1, "d": "2024-03-10"}, time=["d", "t"])
    assert (decoded.readings.time.tolist(), reasons(decoded)) == ([MOMENT], [(1, "bad_time")])


offsets = st.integers(-1439, 1439).map(lambda minutes: timezone(timedelta(minutes=minutes)))


@given(st.lists(st.datetimes(datetime(1850, 1, 1), datetime(2090, 1, 1), timezones=offsets), min_size=1))
def test_iso_times_agree_with_the_standard_library(moments):
    micros = [(moment - datetime(1970, 1, 1, tzinfo=UTC)) // timedelta(microseconds=1) for moment in moments]
    assert times(*[moment.isoformat() for moment in moments]) == [count / 1000 for count in micros]


@pytest.mark.parametrize("zone", ["Europe/Rome", "Australia/Lord_Howe", "America/St_Johns"])
def test_local_times_agree_with_zoneinfo_through_a_year(zone):
    instants = range(1704067200, 1735689600, 1700)
    local = [datetime.fromtimestamp(instant, ZoneInfo(zone)) for instant in instants]
    twice = [moment.replace(fold=0).utcoffset() != moment.replace(fold=1).utcoffset() for moment in local]
    reader = TimeReader(layout_of(timezone=zone))
    read = reader.column([[moment.isoformat()[:19] for moment in local]])
    assert any(twice)
    np.testing.assert_array_equal(read, np.where(twice, np.inf, np.array(instants) * 1e3))


def damaged(text):
    edits = st.tuples(
        st.integers(0, len(text)), st.text("0123459:-+.TZ \n\u0663", max_size=2), st.integers(0, 2)
    )
    return edits.map(lambda edit: text[: edit[0]] + edit[1] + text[edit[0] + edit[2] :])


iso_like = st.datetimes(timezones=st.none() | offsets).map(datetime.isoformat).flatmap(damaged)
cells = iso_like | st.integers() | st.floats(allow_nan=False) | st.integers().map(str) | st.none()


@given(st.lists(cells, min_size=1) | st.lists(iso_like, min_size=1), st.sampled_from(["UTC", "Europe/Rome"]))
def test_a_column_reads_as_its_cells_do_and_can_be_written_back(column, zone):
    reader = TimeReader(layout_of(timezone=zone))

    def alone(cell):
        try:
            return reader.record((cell,))
        except Unusable:
            return np.inf

    read = reader.column([column])
    np.testing.assert_array_equal(read, list(map(alone, column)))
    known = read[np.isfinite(read)]
    np.testing.assert_array_equal(reader.column([iso_text(known)]), known)


@given(
    st.datetimes(datetime(1970, 1, 1)), st.sampled_from(["%d/%m/%Y %H.%M.%S", "%m/%d/%y %I:%M %p"]), st.data()
)
def test_a_pattern_means_what_it_means_to_strptime(moment, pattern, data):
    text = data.draw(damaged(moment.strftime(pattern)))
    try:
        expected = datetime.strptime(text, pattern)
    except ValueError:
        with pytest.raises(ValueError):
            parse_by_pattern(text, pattern)
    else:
        assert parse_by_pattern(text, pattern) == expected


@given(
    st.lists(st.datetimes(datetime(1970, 1, 1)), min_size=1, max_size=4),
    st.sampled_from(["%d/%m/%Y %H:%M", "%d.%m.%y %H:%M:%S", "%Y-%m-%d %H:%M", "%d-%b-%Y %I:%M %p"]),
    st.booleans(),
    st.data(),
)
def test_dates_in_another_order_read_the_same_in_bulk_and_alone(moments, pattern, configured, data):
    reader = TimeReader(layout_of(time_format=pattern if configured else None), "day first")
    texts = [moment.strftime(pattern) for moment in moments]
    texts += [data.draw(damaged(text)) for text in texts]

    def alone(*parts):
        try:
            return reader.record(parts)
        except Unusable:
            return np.inf

    np.testing.assert_array_equal(reader.column([texts]), list(map(alone, texts)))
    days, clocks = ([text.partition(" ")[at] for text in texts] for at in (0, 2))
    np.testing.assert_array_equal(reader.column([days, clocks]), list(map(alone, days, clocks)))
