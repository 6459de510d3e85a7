"""Gathers what a replay does, and writes it up."""

from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

import jinja2
import numpy as np
from numpy.typing import NDArray

from streamer.engine.calibrator import Calibrator
from streamer.errors import StreamerError
from streamer.model.posteriors import Pools
from streamer.model.results import STATUSES, Floats, Integers, Predictions
from streamer.report import figures, plots
from streamer.report.history import History
from streamer.report.journal import Journal, Steps
from streamer.report.scores import Figures, Scores
from streamer.settings import Settings

MOST_DETAILED = 20
MOST_LISTED = 10_000


class Report:
    """Make it once the calibrator is restored, and it follows all that the calibrator's model is given."""

    def __init__(self, settings: Settings, calibrator: Calibrator) -> None:
        self._settings, self._calibrator = settings, calibrator
        self._restored = calibrator.posteriors.read(np.arange(len(calibrator.posteriors)))
        self._scores = Scores()
        self._journal = Journal(len(settings.spec.features))
        calibrator.tap = self._record

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._calibrator.tap = None
        self._journal.close()

    def write(self, path: Path) -> None:
        # Values near the model's limit overflow when squared; such a figure is shown as undefined.
        with plots.style(), np.errstate(all="ignore"):
            page = _template().render(self._contents())
        try:
            path.write_text(page, encoding="utf-8")
        except OSError as error:
            raise StreamerError(f"cannot write the report to {path}: {error.strerror}") from None

    def _record(
        self,
        slots: Integers,
        time: Floats,
        x: Floats,
        y: Floats,
        pools: Pools | None,
        predictions: Predictions,
    ) -> None:
        steps = Steps(slots, time, x, y, pools or (np.zeros(len(slots) + 1, np.int64), x[:0]))
        self._journal.append(steps)
        with np.errstate(all="ignore"):
            self._scores.add(steps, predictions)

    def _contents(self) -> dict[str, Any]:
        settings, calibrator = self._settings, self._calibrator
        keys = self._scores.of_keys(len(calibrator.keys))
        seen = np.flatnonzero(keys.readings + keys.joined)
        ranked = seen[np.argsort(-keys.calibrated.rmse[seen], kind="stable")]  # NaN sorts last.
        listed = ranked[:MOST_LISTED]
        rows = _rows(keys, listed)
        statuses = calibrator.posteriors.summary(listed).status
        for row, slot, status in zip(rows, listed, statuses, strict=True):
            row |= {"key": calibrator.keys[slot], "status": STATUSES[status]}

        for row, history in zip(rows, self._histories(keys, listed[:MOST_DETAILED]), strict=False):
            posterior = calibrator.posterior(row["key"])
            figure = figures.key_figure(settings, history)
            row |= {"posterior": posterior, "thinned": history.thinned, "image": figures.data_uri(figure)}

        comparable = np.count_nonzero(keys.scored) > 1
        return {
            "name": settings.name,
            "spec": settings.spec,
            "fleet": _rows(self._scores.of_fleet(), np.zeros(1, np.intp))[0],
            "fleet_image": comparable and figures.data_uri(figures.fleet_figure(keys, settings.spec.level)),
            "key_count": len(seen),
            "rows": rows,
            "most_terms": figures.MOST_TERMS,
        }

    def _histories(self, keys: Figures, slots: NDArray[np.intp]) -> list[History]:
        histories = {
            slot: History(
                self._settings.spec,
                self._restored[slot] if slot < len(self._restored) else None,
                rows=int(keys.readings[slot] + keys.joined[slot]),
                references=int(keys.references[slot]),
            )
            for slot in slots.tolist()
        }
        for steps in self._journal:
            for slot, history in histories.items():
                history.run(steps.take(np.flatnonzero(steps.slots == slot)))
        return list(histories.values())


def _rows(table: Figures, positions: NDArray[np.intp]) -> list[dict[str, Any]]:
    columns = asdict(table)
    for kind in ("raw", "calibrated"):
        columns |= {f"{kind}_{name}": column for name, column in columns.pop(kind).items()}
    values = (column[positions].tolist() for column in columns.values())
    return [dict(zip(columns, row, strict=True)) for row in zip(*values, strict=True)]


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("streamer", "report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = _number
    return environment.get_template("page.html")


def _number(value: float, form: str = "#.4g") -> str:
    return format(value, form).removesuffix(".") if np.isfinite(value) else "\N{EN DASH}"
