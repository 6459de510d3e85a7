"""The loop over a batch of events: predict each, then learn it. Every entry point runs this one."""

import math
from functools import cache
from typing import Any

from streamer.model import layout, textbook
from streamer.model.adaptive import interval, judging, stuck
from streamer.model.adaptive.forecast import forecast
from streamer.model.basis import Period, Reference, expand, mean_basis
from streamer.model.clock import note_reading, note_reference, since_reference
from streamer.model.compiled import at, copy, helper, kernel, prefetch, source_digest
from streamer.model.layout import Key, Model, Work, open_key, open_work
from streamer.model.results import (
    BORROWED,
    CALIBRATION,
    CHANGED,
    CHECK,
    DISPUTED,
    OK,
    REASONS,
    STALE,
    STUCK,
    TARE,
    WARMING_UP,
)
from streamer.model.student import quantile

_DAY = 86_400_000.0
_FIRST, _LEARNING, _VISIT, _TARE, _CHANGE = map(
    REASONS.index, ("first", "learning", "calibration", "tare", "change")
)
_NO_RECORD = -1
_CACHED_CELLS = 2**17


@helper
def _falls_to(slot: int, share: int, shares: int) -> bool:
    """Threads take slots in runs of 16, so that they seldom write to the same cache line of the answers."""
    return shares == 1 or (slot >> 4) % shares == share


@helper
def _defined(value: float) -> float:
    return value if abs(value) < math.inf else math.nan


@helper
def _mean_features(model: Model, period: Period, work: Work) -> None:
    copy(period.readings, work.x, model.features)
    total = period.readings[model.features] if period.size > 1 else 1.0
    for reading in range(1, period.size):
        x = at(period.readings, reading * (model.features + 1))
        total += x[model.features]
        for feature in range(model.features):
            work.x[feature] += (x[feature] - work.x[feature]) * x[model.features] / total


@helper
def _score(model: Model, key: Key, error: float, half_width: float) -> None:
    """Follow the error and coverage of recent references."""
    history = key.history
    if abs(error) < 1e150 and half_width >= 0:
        kept = 1 - 1 / model.memory
        history.recent_squared_error = kept * history.recent_squared_error + error * error
        history.recent_coverage = kept * history.recent_coverage + (abs(error) <= half_width)
        history.recent_weight = kept * history.recent_weight + 1


@helper
def _record_due(model: Model, key: Key, had_curve: bool, kind: int, verdict: int, time: float) -> int:
    """Why a reference that has taught the key calls for a calibration record, if it does.

    While it merely learns, a key gets one a day, and one whenever its references have grown fourfold.
    """
    history, audit = key.history, key.audit
    if not history.has_curve:
        return _NO_RECORD
    if not had_curve or audit.id == 0:
        return _FIRST
    if kind in (CALIBRATION, TARE):
        return _TARE if kind == TARE else _VISIT
    if verdict == CHANGED:
        return _CHANGE
    grown = history.learned - 1 >= model.evidence * (audit.learned - 1) or history.learned <= audit.learned
    recent = math.isnan(time) or abs(time - audit.time) < _DAY
    return _LEARNING if grown or not recent else _NO_RECORD


@cache
def kernel_for(adaptive: bool) -> Any:
    """The compiled loop of one of the two models. It checks nothing: `Posteriors` does.

    It takes the events from `start` on whose slots fall to `share`, one of `shares`. Each record that falls
    due is a copy of the key's row in `snapshots`, followed by the event's number. It returns how many
    records there are and, since it stops when `snapshots` is full, the event to go on from.
    """
    digest = source_digest()

    def run(
        offsets: Any, space: Any, rows: Any, learning: bool, start: int, share: int, shares: int,
        slots: Any, times: Any, xs: Any, ys: Any, details: Any, bounds: Any, pooled: Any,
        figures: Any, counts: Any, statuses: Any, snapshots: Any,
    ) -> tuple[int, int]:  # fmt: skip
        _ = digest
        work, size, records, places = open_work(at(space, 0), offsets[1]), len(slots), 0, offsets[0]
        model, fresh = work.model, open_key(work.fresh, places)
        for event in range(start, size):
            if not _falls_to(slots[event], share, shares):
                continue
            row, following = at(rows, slots[event] * model.width), event + 1
            while following < size and not _falls_to(slots[following], share, shares):
                following += 1
            # In a large fleet, waiting for a key's row would take as long as the arithmetic.
            if following < size and len(rows) * model.width > _CACHED_CELLS:
                for cell in range(0, min(model.width, 256), 8):
                    prefetch(at(rows, slots[following] * model.width + cell))
            key = open_key(row, places)
            history, last = key.history, key.last
            joined = bounds[event + 1] - bounds[event] if len(bounds) else 0
            period = Period(at(xs, event * model.features), 1)
            if joined > 0:
                period = Period(at(pooled, bounds[event] * (model.features + 1)), joined)
                _mean_features(model, period, work)
                mean_basis(model, period, key.centres, work.basis, work.spare)
            else:
                copy(period.readings, work.x, model.features)
                expand(model, work.x, key.centres, work.basis)
            time = key.reading_clock.time if math.isnan(times[event]) else times[event]
            elapsed = since_reference(key, time)

            if adaptive:
                expected = forecast(model, key, work, elapsed)
                mean, correction, squared_scale, model_share, dof, status = interval.publish(
                    model, key, work, expected, joined == 0
                )
            else:
                mean, squared_scale, model_share, dof = textbook.forecast(model, key, work)
                correction, status = 0 * mean, OK
            half_width = _defined(quantile(work.quantiles, dof) * math.sqrt(squared_scale))
            tails = 1 + 2 / (dof - 2) if dof > 2 else math.nan
            variance, model_variance = _defined(squared_scale * tails), _defined(model_share * tails)
            if status != STUCK and status != DISPUTED:
                status = (
                    WARMING_UP if math.isnan(variance) else STALE if half_width > model.tolerance else status
                )
                status = BORROWED if status == OK and history.borrowed else status
            counts[0, event], counts[1, event] = history.count, key.audit.id
            age = math.nan if history.count == 0 else 0.0 if elapsed < 0 else elapsed

            verdict, y = OK, ys[event] if learning else math.nan
            if not math.isnan(y):
                kind, stated = (int(details[event, 0]), details[event, 1]) if len(details) else (0, 0.0)
                reference = Reference(y, kind, stated)
                had_curve, taught = history.has_curve, False
                _score(model, key, y - mean, half_width)
                if kind == CHECK or history.frozen:
                    history.last_check_time = time
                    if adaptive:
                        verdict = judging.check(model, key, expected, reference)
                else:
                    note_reference(model, key, time)
                    if adaptive:
                        if model.has_prior:
                            interval.add_evidence(key, y - mean, squared_scale)
                        verdict, taught = judging.take(
                            model, key, work, fresh, expected, period, reference, time
                        )
                    else:
                        textbook.learn(model, key, work, period, reference)
                        taught = True
                    history.count += 1
                    history.last_reference = y
                history.last_value = y
                if verdict == CHANGED:
                    history.last_change_time = time
                reason = _record_due(model, key, had_curve, kind, verdict, time) if taught else _NO_RECORD
                if reason != _NO_RECORD:
                    audit = key.audit
                    audit.id, audit.time, audit.reason, audit.learned = (
                        audit.id + 1,
                        time,
                        reason,
                        history.learned,
                    )
                    if len(snapshots):
                        copy(row, at(snapshots, records * (model.width + 1)), model.width)
                        snapshots[records, model.width] = event
                        records += 1

            if learning and joined > 0:
                last.unshown_verdict = (
                    CHANGED if last.unshown_verdict == CHANGED else verdict or last.unshown_verdict
                )
                status = verdict or status
            elif learning:
                shown = (verdict == OK and not math.isnan(variance)) or last.unshown_verdict == CHANGED
                verdict = last.unshown_verdict if shown else verdict
                status = status if status == STUCK else verdict or status
                if adaptive:
                    stuck.note_runs(model, key, period.readings, times[event])
                copy(period.readings, key.last_x, model.features)
                note_reading(key, times[event])
                last.unshown_verdict, last.status, last.mean, last.correction = OK, status, mean, correction
                last.variance, last.model_variance, last.half_width = variance, model_variance, half_width

            statuses[event], answer = status, at(figures, event)
            answer[layout.MEAN * size] = _defined(mean)
            answer[layout.VARIANCE * size] = variance
            answer[layout.MODEL_VARIANCE * size] = model_variance
            answer[layout.LOWER * size] = _defined(mean - half_width)
            answer[layout.UPPER * size] = _defined(mean + half_width)
            answer[layout.REFERENCE_AGE * size] = age
            answer[layout.CORRECTION * size] = _defined(correction)
            answer[layout.SQUARED_SCALE * size] = squared_scale
            answer[layout.DOF * size] = dof
            if 0 < len(snapshots) == records:
                return records, event + 1
        return records, size

    return kernel(run, nogil=True)
