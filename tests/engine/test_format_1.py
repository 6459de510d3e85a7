"""State written in format 1 must open in every later release. Never make these fixtures again."""

import base64
import json
import shutil

import numpy as np
import pytest

from streamer.backends.kafka.progress import Progress
from streamer.engine.routing import unpack
from tests.files import command, write
from tests.support import ROOT

FIXTURES = ROOT / "tests/fixtures/format-1"


@pytest.mark.parametrize("source", ["database", "backup"])
@pytest.mark.parametrize(("model", "learned"), [("adaptive", 54), ("textbook", 50)])
def test_stored_state_opens_whole_and_carries_on(tmp_path, model, learned, source):
    config, state = FIXTURES / f"{model}.toml", ["--state", tmp_path / "state.db"]
    if source == "database":
        shutil.copyfile(FIXTURES / f"{model}.sqlite", state[1])
    else:
        command("state", "import", config, FIXTURES / f"{model}.backup.jsonl", *state)
    stored = json.loads((FIXTURES / f"{model}.posterior.json").read_text())
    [posterior] = command("state", "show", config, "a", *state).lines
    for figure in ("n", "mean", "covariance", "noise_std", "dof"):
        np.testing.assert_allclose(posterior[figure], stored[figure], rtol=1e-9)
    # The state has seen 80 of these 100 rows. With the join, a value waits for the rest.
    assert len(command("replay", config, FIXTURES / "readings.csv", *state).lines) == 20
    assert command("state", "show", config, "a", *state).lines[0]["n"] == learned


def test_the_records_that_only_kafka_holds_open():
    records = {
        name: base64.b64decode(text)
        for name, text in json.loads((FIXTURES / "kafka.json").read_text()).items()
    }
    progress = Progress.parse(records["progress"])
    assert (progress.offsets, progress.origin.key, progress.keys) == ({("readings", 2): 41}, ("id",), 7)
    [(readings, _)] = unpack([records["events"]])
    assert (readings.keys, readings.sites, readings.x.tolist()) == (
        ["a", "b"],
        ["roof", ""],
        [[1, 2], [3, 4]],
    )


def test_a_database_of_format_1_passes_over_an_edited_file_for_good(tmp_path):
    config, state = FIXTURES / "textbook.toml", ["--state", tmp_path / "state.db"]
    shutil.copyfile(FIXTURES / "textbook.sqlite", state[1])
    header, *rows = (FIXTURES / "readings.csv").read_text().splitlines(keepends=True)
    for some, new in (rows[5:85] + rows[95:], 10), (rows, 10), (rows, 0):
        assert (
            len(command("replay", config, write(tmp_path / "data.csv", header, *some), *state).lines) == new
        )


def test_a_database_of_format_1_resumes_a_file_with_no_times(tmp_path):
    config, state = FIXTURES / "textbook.toml", ["--state", tmp_path / "state.db"]
    # Release 0.1.0 made it from the first 8 of these rows.
    shutil.copyfile(FIXTURES / "timeless.sqlite", state[1])
    data = write(tmp_path / "data.csv", "x,y\n", *(f"{x},{2 * x}\n" for x in range(12)))
    assert [line["n"] for line in command("replay", config, data, *state).lines] == [8, 9, 10, 11]
    assert command("replay", config, data, *state).lines == []
