"""Writes assessments up as one HTML file, which needs no network and no other file."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from streamer.errors import StreamerError
from streamer.model.results import STATUSES, Integers, Records
from streamer.report import charts
from streamer.report.assessment import Assessment, Span
from streamer.report.problems import Rejections, date, key_problems
from streamer.report.scores import age_label, number
from streamer.report.trace import Trace, follow

log = logging.getLogger(__name__)

MOST_DETAILED = 1000
MOST_LISTED = 10_000
_BINS_IN_ALL, _FEWEST_BINS, _MOST_BINS = 15_000, 50, 500
"""A key's plots over time have fewer bins in a larger fleet, so that the file stays small."""


@dataclass
class Section:
    """The part of the report that is about one target."""

    target: str
    assessment: Assessment
    method: str
    """How the held-out figures were made, in a sentence or two."""
    evaluation: Mapping[str, Any] = field(default_factory=dict)
    """What `evaluate --json` prints about this target, if the report is `evaluate`'s."""
    ranking: list[dict[str, Any]] = field(default_factory=list)


def write_report(
    path: Path, name: str, sections: list[Section], rejections: Rejections, warnings: Iterable[str] = ()
) -> None:
    # Values near the model's limit overflow when squared; such a figure is shown as undefined.
    with np.errstate(all="ignore"):
        page = _template().render(
            name=name,
            sections=[_contents(section) for section in sections],
            rejections=rejections,
            lost_keys=rejections.lost_keys(section.assessment for section in sections),
            warnings=list(warnings),
        )
    try:
        path.write_text(page, encoding="utf-8")
    except OSError as error:
        raise StreamerError(f"cannot write the report to {path}: {error.strerror}") from None
    log.info("wrote %s", path)


def _contents(section: Section) -> dict[str, Any]:
    assessment = section.assessment
    seen = np.flatnonzero(assessment.readings.count + assessment.references.count)
    problems = defaultdict(list)
    for slot, sentence in key_problems(assessment):
        problems[slot].append(sentence)
    figures = {name: each.of_keys() for name, each in assessment.agreement.items()}
    listed = seen[np.argsort(-figures["held_out"].rmse[seen], kind="stable")][:MOST_LISTED]  # NaN is last.
    statuses = assessment.bank.summary(listed).status
    rows = [
        {name: each.of(slot) for name, each in figures.items()}
        | {
            "slot": slot,
            "key": assessment.keys[slot],
            "status": STATUSES[status],
            "problems": problems.get(slot, []),
            "coverage": assessment.held_out.of(slot)["coverage"],
            "published": assessment.published.of(slot),
            "readings": _span(assessment.readings, slot),
            "references": _span(assessment.references, slot),
        }
        for slot, status in zip(listed.tolist(), statuses, strict=True)
    ]
    for row, details in zip(rows, _details(assessment, listed[:MOST_DETAILED]), strict=False):
        row |= details
    fleet = {name: each.of_fleet().of(0) for name, each in assessment.agreement.items()}
    return vars(section) | {
        "spec": assessment.settings.spec,
        "key_count": len(seen),
        "readings": int(assessment.readings.count.sum()),
        "references": int(assessment.references.count.sum()),
        "fleet": fleet | {"coverage": assessment.held_out.of()["coverage"]},
        "published": assessment.published.of(),
        "median_r2": assessment.median_r2(),
        "by_age": assessment.by_age.table(),
        "charts": list(charts.fleet_charts(assessment)),
        "rows": rows,
    }


def _span(span: Span, slot: int) -> dict[str, Any]:
    return {"count": int(span.count[slot]), "first": span.first[slot], "last": span.last[slot]}


def _details(assessment: Assessment, slots: Integers) -> Iterable[dict[str, Any]]:
    bins = int(np.clip(_BINS_IN_ALL // max(len(slots), 1), _FEWEST_BINS, _MOST_BINS))
    readings, references = assessment.readings.count.tolist(), assessment.references.count.tolist()
    traces = {
        slot: Trace(max(readings[slot], references[slot]), references[slot], bins) for slot in slots.tolist()
    }
    follow(assessment.points, traces)
    records = _records_of(assessment, slots)
    posteriors = assessment.describe([assessment.keys[slot] for slot in traces])
    for (slot, trace), posterior in zip(traces.items(), posteriors, strict=True):
        own_records = records.take(records.slot == slot)
        yield {
            "charts": list(charts.key_charts(assessment, slot, trace, posterior, own_records)),
            "posterior": posterior,
            "thinned": trace.thinned,
            "last_reading": trace.last_reading,
        }


def _records_of(assessment: Assessment, slots: Integers) -> Records:
    parts = [records.take(np.isin(records.slot, slots)) for records in assessment.records if len(records)]
    parts.append(Records.none(len(assessment.settings.spec.terms)))
    return Records(
        *(np.concatenate([getattr(part, each.name) for part in parts]) for each in fields(Records))
    )


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("streamer", "report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": number, "date": date, "age_label": age_label}
    environment.tests["finite"] = math.isfinite
    return environment.get_template("templates/page.html")
