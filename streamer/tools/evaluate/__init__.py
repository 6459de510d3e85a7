"""`streamer evaluate`: learn each key's first days, and score the rest without learning it."""

import logging
import sys
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from streamer.errors import ConfigurationError, StreamerError
from streamer.formats.columns import Readings
from streamer.formats.files import open_readings
from streamer.report.problems import Rejections
from streamer.report.shift import ShiftCheck
from streamer.settings import Settings, load_settings
from streamer.tools.evaluate import tables
from streamer.tools.evaluate.trial import Protocol, Trial
from streamer.tools.periods import group_by
from streamer.tools.whole_file import join_for, log_outcomes, usable, whole_reference

__all__ = ["Protocol", "evaluate"]

log = logging.getLogger(__name__)


class Candidate(NamedTuple):
    """One configuration, tried."""

    config: str
    name: str
    trials: dict[str, Trial]
    figures: dict[str, dict[str, Any]]
    """By target, as `trials` are."""
    rejections: Rejections
    warnings: list[str]


def evaluate(
    configs: list[Path],
    path: Path,
    reference: Path | None,
    protocol: Protocol,
    *,
    as_json: bool = False,
    report: Path | None = None,
) -> None:
    """The first configuration is the one that a report is about."""
    if len(configs) > 1 and not all(each.is_file() for each in (path, reference) if each):
        raise ConfigurationError(
            "--against reads the input once for each configuration, so name files, not pipes"
        )
    everyone = [load_settings(config) for config in configs]
    candidates = [
        _try(str(config), settings, path, reference, protocol)
        for config, settings in zip(configs, everyone, strict=True)
    ]
    rankings = _rank(candidates)
    if as_json:
        candidates_in_order = sorted(candidates, key=_mean_rank)
        listing = msgspec.json.encode([_as_json(each) for each in candidates_in_order])
        sys.stdout.buffer.write(msgspec.json.format(listing) + b"\n")
    else:
        print(tables.summary(rankings, protocol))
    if report:
        _write_report(report, candidates[0], rankings, protocol)


def _try(
    config: str, settings: Settings, path: Path, reference: Path | None, protocol: Protocol
) -> Candidate:
    rejections = Rejections()
    references = whole_reference(settings, reference, rejections)
    settings, batches = open_readings(path, settings)
    parts = list(usable(batches, path, rejections))
    if not parts:
        raise StreamerError(f"{path} has no reading that {config} can use")
    readings = Readings.concatenate(parts)
    untimed = np.isnan(readings.time)
    if untimed.all():
        raise ConfigurationError(f"--train needs times, and no reading in {path} has one: check input.time")
    if untimed.any():
        log.warning("left out %d readings that have no time", untimed.sum())
        readings = readings.take(np.flatnonzero(~untimed))

    shifts = ShiftCheck(settings)
    shifts.add_references(references or readings)
    shifts.add_readings(readings)
    warnings = shifts.warn()

    trials, failures = {}, []
    for target, own_settings in settings.by_target.items():
        join = join_for(settings, target, references)
        try:
            trials[target] = Trial(own_settings, readings.of_target(target)[1], join, protocol)
        except ConfigurationError as error:
            failures.append(f"{config}{f', target {target}' * bool(target)}: {error}")
        log_outcomes(join, target)
    if not trials:
        raise ConfigurationError("; ".join(failures))
    for failure in failures:
        log.warning("%s", failure)
    warnings += failures
    figures = {target: trial.figures() for target, trial in trials.items()}
    return Candidate(config, settings.name, trials, figures, rejections, warnings)


def _rank(candidates: list[Candidate]) -> dict[str, list[dict[str, Any]]]:
    """For each target, the figures of each configuration that has it, best first."""
    rankings = {}
    for target in dict.fromkeys(target for each in candidates for target in each.trials):
        rivals = [each for each in candidates if target in each.trials]
        errors = _errors_on_shared_periods([each.trials[target] for each in rivals])
        order = np.argsort(errors, kind="stable").tolist()
        for rank, index in enumerate(order, 1):
            rivals[index].figures[target] |= {"rank": rank, "shared_rmse": errors[index]}
        rankings[target] = [
            {"config": rivals[index].config, **rivals[index].figures[target]} for index in order
        ]
    return rankings


@np.errstate(all="ignore")
def _errors_on_shared_periods(trials: list[Trial]) -> list[float]:
    """Each trial's RMSE over the periods that all scored, so that none gains by losing the hard ones."""
    keys = np.concatenate([np.array(each.keys)[each.means["slot"]] for each in trials])
    _, group = group_by(keys, np.concatenate([each.means["period"] for each in trials]))
    shared = np.bincount(group)[group] == len(trials)
    masks = np.split(shared, np.cumsum([len(each.means) for each in trials])[:-1])
    errors = (
        (each.means["held_out"] - each.means["y"])[mask] for each, mask in zip(trials, masks, strict=True)
    )
    return [float(np.sqrt(np.sum(error**2) / len(error))) for error in errors]


def _mean_rank(candidate: Candidate) -> float:
    return float(np.mean([figures["rank"] for figures in candidate.figures.values()]))


def _as_json(candidate: Candidate) -> dict[str, Any]:
    figures = candidate.figures.get("") or {"targets": candidate.figures}
    return {"config": candidate.config, **figures, "warnings": candidate.warnings}


def _write_report(
    path: Path, candidate: Candidate, rankings: dict[str, list[dict[str, Any]]], protocol: Protocol
) -> None:
    from streamer.report.document import Section, write_report  # loads Matplotlib

    sections = []
    for target, trial in candidate.trials.items():
        trial.keep_plots()
        figures = candidate.figures[target]
        sections.append(Section(target, trial.assessment, tables.method(protocol), figures, rankings[target]))
    write_report(path, candidate.name, sections, candidate.rejections, candidate.warnings)
