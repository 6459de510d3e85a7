"""`streamer demo`: a simulated fleet through the real decoder, loop and monitor, with no broker."""

import contextlib
import math
import statistics
import sys
from collections import defaultdict, deque
from collections.abc import Collection, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from rich import box
from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from streamer.engine.effects import Effects
from streamer.engine.partition import Partition
from streamer.formats.decoding import decoder_for
from streamer.formats.layout import Layout
from streamer.formats.outgoing import reading_messages
from streamer.formats.output import calibration_values
from streamer.model.results import CHANGED, STATUSES, WARMING_UP, Predictions
from streamer.monitor import monitoring
from streamer.runtime.loop import Loop
from streamer.runtime.ports import Commit, Delivery, Observer, Poll, Source, Store
from streamer.settings import Settings, load_settings
from streamer.tools.simulate import simulate

SENSORS = 10
READINGS_A_SECOND = 100
SPEED = 3000
"""How much faster than real time the sensors' clocks run: ten readings a second stand for 50 minutes."""

_RECORDS_KEPT = 100
_RECENT_REFERENCES = 30
_TREND_LENGTH = 10
# The model says `changed` for one reading only, which is too brief to see.
_CHANGE_SHOWN_READINGS = 100
_COLOURS = {
    "ok": "green",
    "warming_up": "dim",
    "borrowed": "blue",
    "changed": "bold red",
    "stale": "bold red",
}


def demo(seconds: float | None, port: int | None) -> None:
    settings = load_settings(Path(__file__).with_suffix(".toml"))
    if port is not None:
        settings.http = settings.http.model_copy(update={"port": port})
    console, scoreboard = Console(highlight=False), Scoreboard()
    with monitoring(settings) as monitor, contextlib.suppress(KeyboardInterrupt):
        console.print(f"Live page, API and metrics: {monitor.url}", markup=False, soft_wrap=True)
        print("Loading the model; the first run compiles it. Ctrl-C stops the demo.", file=sys.stderr)
        # A batch that is thrown away, so that the fleet's clock does not run while the kernels compile.
        next(_steps(Loop(), Simulation(settings, None)))
        simulation = Simulation(settings, seconds)
        monitor.history = simulation.history
        show = _show_live if console.is_interactive else _show_lines
        show(console, scoreboard, _steps(Loop(monitor, scoreboard), simulation))


class Simulation(Source[None], Store[None]):
    """A source of simulated JSON messages, and a store that keeps only the latest calibration records."""

    def __init__(self, settings: Settings, seconds: float | None) -> None:
        self._settings = settings
        self._layout, self._decoder = Layout.of_readings(settings), decoder_for(settings)
        self._batches = simulate(settings, SENSORS, READINGS_A_SECOND, seconds, seed=0, speed=SPEED)
        self._ended = False
        self._records: defaultdict[str, deque[bytes]] = defaultdict(lambda: deque(maxlen=_RECORDS_KEPT))

    def poll(self) -> Poll[None] | None:
        if (simulated := next(self._batches, None)) is None:
            self._ended = True
            return None
        keys, values = reading_messages(simulated, self._layout)
        decoded = self._decoder.decode(list(values), list(keys), simulated.time.astype(int).tolist)
        return Poll({0: [Delivery(decoded)]}, None)

    def exhausted(self) -> bool:
        return self._ended

    def restore(self, numbers: Collection[int]) -> dict[int, Partition]:
        return {0: Partition(self._settings)}

    def commit(self, effects: Sequence[Effects], receipt: None) -> None:
        for made in chain.from_iterable(each.calibrations for each in effects):
            for key, value in zip(
                made.keys, calibration_values(made.keys, made.records, made.terms), strict=True
            ):
                self._records[key].append(value)

    def history(self, key: str) -> list[dict[str, Any]]:
        return [msgspec.json.decode(value) for value in list(self._records.get(key, ()))]


def _steps(loop: Loop, simulation: Simulation) -> Iterator[None]:
    while not simulation.exhausted():
        loop.step(simulation, simulation)
        yield


def _show_live(console: Console, scoreboard: "Scoreboard", steps: Iterator[None]) -> None:
    with Live(console=console, refresh_per_second=5) as live:
        for _ in steps:
            live.update(scoreboard.screen(console))


def _show_lines(console: Console, scoreboard: "Scoreboard", steps: Iterator[None]) -> None:
    """For a pipe or a log: a line a second, and the table at the end."""
    seconds = 0
    try:
        for _ in steps:
            if scoreboard.readings // READINGS_A_SECOND > seconds:
                seconds = scoreboard.readings // READINGS_A_SECOND
                console.print(Text.assemble(f"{seconds:3} s  ", scoreboard.headline()), soft_wrap=True)
    finally:
        console.print(scoreboard.screen(console))


class Sensor:
    """What the terminal shows of one key."""

    def __init__(self) -> None:
        self.raw_errors: deque[float] = deque(maxlen=_RECENT_REFERENCES)
        self.calibrated_errors: deque[float] = deque(maxlen=_RECENT_REFERENCES)
        self.references = 0
        self.half_width = self.curve_std = math.nan
        self._status = WARMING_UP
        self._change_shown_until = 0
        self._trend: list[float] = []
        """The curve's uncertainty at every `_stride`-th reading: the whole history in a few bars."""
        self._stride = 1
        self._readings = 0

    def add(self, raw: float, y: float, predictions: Predictions, row: int) -> None:
        self.references, self._status = int(predictions.n[row]), int(predictions.status[row])
        if self._status == WARMING_UP:
            return
        if self._status == CHANGED:
            self._change_shown_until = self._readings + _CHANGE_SHOWN_READINGS
        if not math.isnan(y):
            self.raw_errors.append(raw - y)
            self.calibrated_errors.append(predictions.mean[row] - y)
        self.half_width = (predictions.upper[row] - predictions.lower[row]) / 2
        self.curve_std = math.sqrt(predictions.model_variance[row])
        if self._readings % self._stride == 0:
            self._trend.append(self.curve_std)
        self._readings += 1
        if len(self._trend) > _TREND_LENGTH:
            self._trend, self._stride = self._trend[::2], 2 * self._stride

    @property
    def status(self) -> str:
        return STATUSES[CHANGED if self._readings < self._change_shown_until else self._status]

    def bars(self, glyphs: str) -> str:
        heights = np.interp(self._trend, (0, max(self._trend, default=1)), (0, len(glyphs) - 1))
        return "".join(glyphs[round(height)] for height in heights)


class Scoreboard(Observer):
    """Raw against calibrated error over each sensor's latest references, and its uncertainty."""

    def __init__(self) -> None:
        self.sensors: defaultdict[str, Sensor] = defaultdict(Sensor)
        self.readings = 0

    def committed(self, commit: Commit) -> None:
        for predicted in chain.from_iterable(effects.predicted for effects in commit.effects):
            _, readings, _, predictions = predicted.targets[""]
            self.readings += len(readings)
            for row, key in enumerate(readings.keys):
                self.sensors[key].add(readings.x[row, 0], readings.y[row], predictions, row)

    def headline(self) -> Text:
        sensors = self.sensors.values()
        raw = _rms([error for sensor in sensors for error in sensor.raw_errors])
        calibrated = _rms([error for sensor in sensors for error in sensor.calibrated_errors])
        known = [sensor.curve_std for sensor in sensors if not math.isnan(sensor.curve_std)]
        return Text.assemble(
            "raw error ",
            (_figure(raw), "bold yellow"),
            ", calibrated error ",
            (_figure(calibrated), "bold cyan"),
            ", median curve uncertainty ",
            (_figure(statistics.median(known or [math.nan])), "bold"),
        )

    def screen(self, console: Console) -> Group:
        table = Table("\nsensor", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        table.add_column("\nrefs", justify="right", min_width=4)
        table.add_column("raw\nerror", justify="right", style="yellow")
        table.add_column("calibrated\nerror", justify="right", style="cyan")
        table.add_column("95%\n+/-", justify="right")
        table.add_column("curve\nuncertainty", min_width=_TREND_LENGTH + 5, no_wrap=True)
        table.add_column("\nstatus", min_width=max(map(len, STATUSES)))
        for column in table.columns:
            column.overflow = "crop"  # Not every terminal has an ellipsis.
        glyphs = "_.-=*#" if console.options.ascii_only else "▁▂▃▄▅▆▇█"
        for key, sensor in self.sensors.items():
            table.add_row(
                Text(key),
                str(sensor.references),
                *map(_figure, (_rms(sensor.raw_errors), _rms(sensor.calibrated_errors), sensor.half_width)),
                f"[blue]{sensor.bars(glyphs):{_TREND_LENGTH}}[/] {_figure(sensor.curve_std)}",
                Text(sensor.status, _COLOURS.get(sensor.status, "yellow")),
            )
        note = (
            f"Errors are RMS over each sensor's last {_RECENT_REFERENCES} references, before learning them."
        )
        return Group("", table, "", Text.assemble("Fleet: ", self.headline()), Text(note, "dim"))


def _rms(errors: Collection[float]) -> float:
    return math.hypot(*errors) / math.sqrt(len(errors)) if errors else math.nan


def _figure(value: float) -> str:
    return "-" if math.isnan(value) else f"{value:.2f}"
