"""What a reader must know before trusting the figures: lost rows, and sensors or references that stopped."""

from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta

import numpy as np
from numpy.typing import NDArray

from streamer.formats.columns import Reject
from streamer.model.results import WARMING_UP, Floats
from streamer.report.assessment import Assessment, Span

_MOST_KEYS = 10_000
_USELESS = 0.9
"""A sensor is called useless if its error is over this share of the error with no sensor at all."""
_FEWEST_TO_JUDGE = 10


class Rejections:
    """Counts of the rejected rows."""

    def __init__(self) -> None:
        self.by_reason: Counter[str] = Counter()
        self.first: dict[str, Reject] = {}
        """An example of each reason."""
        self.by_key: Counter[str] = Counter()

    def add(self, rejects: Iterable[Reject]) -> None:
        for reject in rejects:
            self.by_reason[reject.reason] += 1
            self.first.setdefault(reject.reason, reject)
            if reject.key is not None and (reject.key in self.by_key or len(self.by_key) < _MOST_KEYS):
                self.by_key[reject.key] += 1

    def lost_keys(self, assessments: Iterable[Assessment]) -> list[str]:
        """The keys whose rows were all rejected."""
        heard = {each.keys[slot] for each in assessments for slot in np.flatnonzero(each.readings.count)}
        return [key for key in self.by_key if key not in heard]


def key_problems(assessment: Assessment) -> Iterator[tuple[int, str]]:
    """A slot and a sentence for each thing that is wrong with a key."""
    readings, references = assessment.readings, assessment.references
    end = np.fmax.reduce(readings.last, initial=np.nan)
    for slot in np.flatnonzero(_stopped(readings, end)).tolist():
        yield slot, f"Its readings stopped on {date(readings.last[slot])}."
    for slot in np.flatnonzero(_stopped(references, readings.last)).tolist():
        yield slot, f"Its reference stopped on {date(references.last[slot])}."
    unreferenced = np.flatnonzero((readings.count > 0) & (references.count == 0))
    for slot in unreferenced[assessment.bank.summary(unreferenced).status == WARMING_UP].tolist():
        yield slot, "It had no reference, and no calibration."
    calibrated, no_sensor = (assessment.agreement[name].of_keys() for name in ("held_out", "no_sensor"))
    useless = (calibrated.n >= _FEWEST_TO_JUDGE) & (calibrated.rmse > _USELESS * no_sensor.rmse)
    for slot in np.flatnonzero(useless).tolist():
        yield slot, "Held out, it did little or no better than no sensor at all."


@np.errstate(all="ignore")
def _stopped(span: Span, end: Floats | float) -> NDArray[np.bool_]:
    """Whether the silence before `end` is long, beside both the usual gap and the whole span."""
    length = span.last - span.first
    return np.asarray(end - span.last > np.fmax(5 * length / (span.count - 1), length / 50))


def date(milliseconds: float) -> str:
    try:
        time = datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=milliseconds)
    except (OverflowError, ValueError):
        return "an unknown date"
    return f"{time:%Y-%m-%d %H:%M} UTC"
