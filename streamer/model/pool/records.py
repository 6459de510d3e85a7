"""The calibration record that a key gets when it first borrows the fleet's curve."""

from dataclasses import fields, replace

import numpy as np

from streamer.model.pool.estimate import FleetCurve
from streamer.model.pool.kernel import Events
from streamer.model.results import REASONS, Integers, Predictions, Records

COPY = REASONS.index("copy")


def first_loans(fleet: FleetCurve, events: Events, rows: Integers) -> Records:
    """A record for each of these rows, whose keys have had none."""
    count, curves = len(rows), fleet.repeated(len(rows))
    ids, reasons = np.ones(count, np.int64), np.full(count, COPY, np.uint8)
    identity = rows, events.slots[rows], ids, events.time[rows], reasons, 0 * ids
    return Records(*identity, curves.mean, curves.covariance, curves.noise_std)


def with_loans(made: Predictions, slots: Integers, loans: list[Records]) -> Predictions:
    """Put these records among the keys' own, which were numbered as if they did not exist."""
    lent = _joined(loans)
    order = np.argsort(lent.slot)
    place = order[np.searchsorted(lent.slot, slots, sorter=order).clip(max=len(order) - 1)]
    is_later = (lent.slot[place] == slots) & (lent.row[place] <= np.arange(len(slots)))
    own = (
        [replace(made.records, id=made.records.id + is_later[made.records.row])] if len(made.records) else []
    )
    records = _joined([lent, *own])
    return replace(
        made, calibration=made.calibration + is_later, records=records.take(np.argsort(records.row))
    )


def _joined(lots: list[Records]) -> Records:
    return Records(*(np.concatenate([getattr(lot, each.name) for lot in lots]) for each in fields(Records)))
