"""Compiles every kernel into Numba's cache, so that no later command has to.

The Dockerfile runs this as `python -m streamer.cli.precompile`. Numba compiles a kernel when it is first
called, so this does a little of each kind of work.
"""

import json
import math
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from streamer.cli import main
from streamer.engine.partition import Partition
from streamer.formats.decoding import decoder_for
from streamer.formats.output import encoder_for
from streamer.settings import load_settings

_START = 1_700_002_800
_HOURS = 48
_KEYS = ("a", "b", "c", "d")
_JOIN = '[reference]\nsite_name = "roof"'
_CONFIGURATIONS = (
    "",
    "[model]\nadaptive = false",
    "[model]\npool = true",
    _JOIN,
    f"[model]\npool = true\n{_JOIN}",
)


def precompile() -> None:
    readings = [
        {
            "key": key,
            "time": _iso(600 * step),
            "x": math.sin(step / 9),
            "y": 2 * math.sin(step / 9) + step % 3 / 9,
        }
        for step in range(6 * _HOURS)
        for key in _KEYS
    ]
    values = [{"time": _iso(3600 * hour), "y": 2 * math.sin(hour / 1.5)} for hour in range(_HOURS)]
    with TemporaryDirectory() as name:
        folder = Path(name)
        config = folder / "streamer.toml"
        files = _write_csv(folder / "readings.csv", readings), _write_csv(folder / "reference.csv", values)
        for number, sections in enumerate(_CONFIGURATIONS):
            config.write_text(f'name = "precompile"\n{sections}')
            inputs = [config, files[0], *(["--reference", files[1]] if _JOIN in sections else [])]
            state = ["--state", folder / f"{number}.db"]
            _run("replay", *inputs, *state, "--output", folder / "predictions.jsonl")
            _run("state", "freeze", config, _KEYS[0], *state)
            _run("state", "export", config, folder / "coefficients.csv", "--format", "csv", *state)
            _run("state", "set", config, folder / "coefficients.csv", *state)
            _run("reprocess", *inputs, "--output", folder / "predictions.csv")
            _run("evaluate", *inputs, "--train", "1d")
            _handle_messages(config, readings)
    _run("demo", "--seconds", "1", "--port", "0")


def _handle_messages(config: Path, readings: list[dict[str, Any]]) -> None:
    """As a worker does. Long messages, and megabytes of messages of one shape, have kernels of their own."""
    settings = load_settings(config).with_lists({})
    decoder, encoder, partition = decoder_for(settings), encoder_for(settings), Partition(settings)
    short = [json.dumps(reading).encode() for reading in readings] * 25
    for values in [json.dumps(readings).encode()], short, short:
        partition.apply(decoder.decode(values, [b"a"] * len(values), list))
        for batch, targets, _ in partition.flush().predicted:
            encoder.messages(batch, {name: (each.rows, each.predictions) for name, each in targets.items()})


def _run(*arguments: object) -> None:
    if status := main(list(map(str, arguments))):
        raise SystemExit(status)


def _iso(seconds: int) -> str:
    return datetime.fromtimestamp(_START + seconds, UTC).isoformat()


def _write_csv(path: Path, rows: Sequence[dict[str, Any]]) -> Path:
    lines = [list(rows[0]), *(list(row.values()) for row in rows)]
    path.write_text("".join(",".join(map(str, line)) + "\n" for line in lines))
    return path


if __name__ == "__main__":
    precompile()
