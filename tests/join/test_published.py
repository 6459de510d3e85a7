import pytest

from tests.files import command
from tests.support import ROOT, shared


def test_epas_minute_readings_joined_to_its_hourly_reference_give_least_squares_on_665_hours(tmp_path):
    config, state = ROOT / "config/examples/published/epa-ozone.toml", ["--state", tmp_path / "state.db"]
    readings = shared("data/as-published/toco_toucan_RT01_raw.csv")
    reference = shared("data/as-published/airnowtech_example_reference_data.csv")
    command("replay", config, readings, "--reference", reference, *state)
    [posterior] = command("state", "show", config, "default", *state).lines
    assert posterior["n"] == 665
    assert posterior["mean"] == pytest.approx([8.93035190, 0.95717803, -0.04164096, -0.10788008], abs=1e-8)
    assert posterior["noise_std"] == pytest.approx(2.04007076, abs=1e-8)
