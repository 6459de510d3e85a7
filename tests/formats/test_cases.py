"""Small files in the forms that are easily misread. Each gives its right result, or names its cause.

In all of them the true value is 2 + 0.5 * raw.
"""

import json

import numpy as np
import pytest

from tests.files import command, write
from tests.support import shared

STAMP = {"STREAMER_REFERENCE__STAMP": "end"}
AIRNOW = ["1", "2", "3", "name", "offset", "parameter", "unit", "8"]
BY_NAME = ["sensordatavalues[value_type=SDS_P2].value"]

REFUSALS = {
    "2400-with-time-format": "reference.stamp",
    "headerless-airnow": "reference.input.columns",
    "hour-ending-reference": "reference.stamp",
    "line-protocol": "line protocol",
    "name-value-list": BY_NAME[0],
    "repeated-status-column": "reference.stamp",
}
CALIBRATIONS = {
    # What the refusal asked for, the number of predictions, and the references learned by the end.
    "2400-with-time-format": (STAMP, 576, 95),
    "headerless-airnow": ({"STREAMER_REFERENCE__INPUT__COLUMNS": json.dumps(AIRNOW)}, 576, 95),
    "hour-ending-reference": (STAMP, 576, 95),
    "indented-json": ({}, 576, 95),
    "name-value-list": ({"STREAMER_INPUT__FEATURES": json.dumps(BY_NAME)}, 553, 95),
    # This configuration has already moved its times back an hour, by its zone.
    "repeated-status-column": ({"STREAMER_REFERENCE__STAMP": "start"}, 576, 72),
    "second-header-other-order": ({}, 1152, 95),
    "where-several-values": ({}, 576, 90),
    "zipped-csv": ({}, 576, 92),
}
OTHERS = {
    "clock-reset-with-target",
    "newest-first-readings",
    "report-on-change",
    "revised-reference",
    "stuck-sensor",
    "usgs-zone-column",
    "xlsx",
}


def replay(case, *more, status=0):
    folder = shared(f"cases/{case}")
    reference = [part for path in folder.glob("reference.*") for part in ("--reference", path)]
    return command(
        "replay", folder / "config.toml", *folder.glob("input.*"), *reference, *more, status=status
    )


def coefficients(case, tmp_path):
    replay(case, "--state", tmp_path / "state.db")
    config = shared(f"cases/{case}/config.toml")
    exported = command("state", "export", config, "--state", tmp_path / "state.db", "--format", "csv").stdout
    return np.genfromtxt(write(tmp_path / "export.csv", exported), delimiter=",", names=True)


def test_every_case_is_tested():
    assert {folder.name for folder in shared("cases").iterdir()} == {*REFUSALS, *CALIBRATIONS, *OTHERS}


@pytest.mark.parametrize("case", REFUSALS)
def test_a_doubtful_case_stops_before_any_prediction_and_names_the_cure(case):
    done = replay(case, status=2)
    assert REFUSALS[case] in done.stderr and not done.stdout


@pytest.mark.parametrize("case", CALIBRATIONS)
def test_a_case_gives_the_right_calibration(case, monkeypatch):
    environment, predictions, learned = CALIBRATIONS[case]
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    lines = replay(case).lines
    assert (len(lines), lines[-1]["n"]) == (predictions, learned)
    # The last raw value is 50.8.
    assert lines[-1]["mean"] == pytest.approx(27.4, abs=0.4)
    assert lines[-1]["upper"] - lines[-1]["lower"] < 3


def test_a_workbook_is_read():
    lines = replay("xlsx").lines
    assert len(lines) == 40 and lines[-1]["mean"] == pytest.approx(lines[-1]["y"], abs=1)


def test_a_column_of_zone_names_tells_the_repeated_hour_apart():
    steps = np.diff([line["time"] for line in replay("usgs-zone-column").lines]) / 60_000
    assert sorted(steps) == [15] * 21 + [30]


def test_a_sensor_that_reports_on_change_is_weighed_by_time(tmp_path):
    assert coefficients("report-on-change", tmp_path)["state"] == pytest.approx(0.5, abs=0.02)


def test_rows_out_of_time_order_are_pointed_out():
    assert "reprocess" in replay("newest-first-readings").stderr


def test_a_revised_reference_is_used_or_pointed_out():
    done = replay("revised-reference")
    assert done.lines[-1]["mean"] == pytest.approx(27.4, abs=0.4) or "96 revised" in done.stderr


def test_a_stuck_sensor_is_not_ok():
    assert "ok" not in {line["status"] for line in replay("stuck-sensor").lines[-6 * 16 :]}


def test_a_clock_that_was_reset_for_a_moment_does_not_age_the_calibration():
    last = replay("clock-reset-with-target").lines[-1]
    assert last["status"] == "ok" and last["reference_age"] < 3 * 3600
