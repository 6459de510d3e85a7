"""Write the dashboards beside this file: `python config/grafana/build.py [FOLDER]`."""

import json
import sys
from pathlib import Path

from grafana_foundation_sdk.builders import dashboard
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import dashboard as parts
from panels import SOURCE, graph, graph_with_band, number, sensor_table

from streamer.monitor import metrics, wording
from streamer.monitor.attention import REASONS

FLEET = 'fleet="$fleet"'
# A fleet without [targets] has no such label, which the empty alternative matches.
TARGET = 'fleet="$fleet", target=~"$target|"'
KEY = f'{TARGET}, key="$key"'

# figure: title, Grafana's unit
FIGURES = {
    "predictive_std": ("Predictive std", "short"),
    "model_std": ("Model std", "short"),
    "noise_std": ("Noise std", "short"),
    "entropy": ("Posterior entropy (nats)", "short"),
    "recent_error": ("Recent error", "short"),
    "recent_coverage": ("Recent coverage", "percentunit"),
    "reference_age": ("Since last reference", "s"),
    "reading_age": ("Since last reading", "s"),
}
KEY_METRICS = {metric.figure: metric for metric in metrics.KEY_FIGURES}


def quantiles(buckets, shares):
    return {f"p{100 * share:g}": f"histogram_quantile({share}, sum by (le) ({buckets}))" for share in shares}


def timing(title, metric):
    buckets = f"rate({metric.name}_bucket{{{FLEET}}}[$__rate_interval])"
    return graph(title, quantiles(buckets, (0.5, 0.99)), "s", metric.help)


def rate(metric, by=""):
    return f"sum by ({by}) (rate({metric.name}{{{FLEET}}}[$__rate_interval]))"


def of_key(metric, by=""):
    """Without `instance`, so that a line goes on when its key moves to another worker."""
    return f"max by ({by}) ({metric.name}{{{KEY}}})"


def of_workers(expression):
    return f"{expression} and on (job, instance) {metrics.READY.name}{{{FLEET}}}"


def variable(name, selector):
    return (
        dashboard.QueryVariable(name)
        .label(name.capitalize())
        .datasource(SOURCE)
        .query(f"label_values({selector}, {name})")
        .refresh(parts.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(parts.VariableSort.ALPHABETICAL_ASC)
    )


def board(name, panels, variables=()):
    others = dashboard.DashboardLink("Streamer").type(parts.DashboardLinkType.DASHBOARDS).tags(["streamer"])
    others.build().placement = (
        None  # The SDK's default would hide the links in a menu that Grafana 12 may not show.
    )
    built = (
        dashboard.Dashboard(f"Streamer: {name}")
        .uid(f"streamer-{name}")
        .tags(["streamer"])
        .refresh("30s")
        .time("now-3h", "now")
        .tooltip(parts.DashboardCursorSync.CROSSHAIR)
        .link(others.include_vars(True).keep_time(True))
        .with_variable(dashboard.DatasourceVariable("datasource").label("Source").type("prometheus"))
        .with_variable(variable("fleet", metrics.READY.name))
    )
    for each in variables:
        built.with_variable(variable(each, f"{metrics.KEY_STATUS.name}{{{FLEET}}}"))
    for identifier, panel in enumerate(panels, start=1):
        built.with_panel(panel.id(identifier))
    return built


def fleet():
    in_need, keys = metrics.KEYS_IN_NEED.name, f"{metrics.KEYS.name}{{{FLEET}}}"
    flags = f"max by (key, target, reason) ({metrics.KEY_ATTENTION.name}{{{FLEET}}})"
    disputed = f"{metrics.SITE_DISPUTED.name}{{{FLEET}}}"
    reading_age = f"max by (key, target) ({KEY_METRICS['reading_age'].name}{{{FLEET}}})"
    columns = {
        FIGURES[figure][0]: (
            f"max by (key, target) ({KEY_METRICS[figure].name}{{{TARGET}}})",
            FIGURES[figure][1],
        )
        for figure in ("predictive_std", "recent_error", "recent_coverage", "reference_age")
    }
    return board(
        "fleet",
        [
            number("Sensors", f"max(sum by (target) ({keys}))", span=6),
            number(
                "Borrowed",
                f'sum({metrics.KEYS.name}{{{FLEET}, status="borrowed"}})',
                span=6,
                about=wording.STATES["borrowed"],
            ),
            number(
                "Frozen",
                f"sum({metrics.KEYS_FROZEN.name}{{{FLEET}}})",
                span=6,
                about=wording.STATES["frozen"],
            ),
            number("Readings a second", rate(metrics.EVENTS), span=6),
            *(
                number(
                    wording.title(reason),
                    f'sum({in_need}{{{FLEET}, reason="{reason}"}})',
                    alarm="orange",
                    span=3,
                    about=wording.STATES[reason],
                )
                for reason in REASONS
            ),
            sensor_table(
                "Sensors that need attention",
                {"Since last reading": (f"{flags} * on (key, target) group_left {reading_age}", "s")},
                10,
            ).no_value("None"),
            sensor_table("Sensors, least certain first", columns, 14),
            graph(
                "Sensors by status",
                {"{{status}} {{target}}": f"sum by (status, target) ({keys})"},
                about=metrics.KEYS.help,
                span=8,
            ),
            graph(
                "Sensors that need attention, by reason",
                {"{{reason}} {{target}}": f"sum by (reason, target) ({in_need}{{{FLEET}}})"},
                span=8,
            ),
            graph(
                "Disputed sensors, by site",
                {"{{site}} {{target}}": f"sum by (site, target) ({disputed}) > 0"},
                about="Several at one site point at its reference.",
                span=8,
            ).no_value("None"),
            *(
                graph(
                    title, {legend: f"max by (term) ({metric.name}{{{TARGET}}})"}, about=about, span=8
                ).no_value("Needs model.pool")
                for title, legend, metric, about in (
                    (
                        "The fleet's curve",
                        "{{term}}",
                        metrics.POOL_COEFFICIENT,
                        "What a sensor with no reference borrows.",
                    ),
                    ("Spread between sensors", "{{term}}", metrics.POOL_SPREAD, wording.TERMS["Spread"]),
                    (
                        "Sensors behind the fleet's curve",
                        "Sensors",
                        metrics.POOL_KEYS,
                        metrics.POOL_KEYS.help,
                    ),
                )
            ),
            *(
                graph(
                    FIGURES[metric.figure][0],
                    quantiles(f"{metric.name}_bucket{{{TARGET}}}", (0.05, 0.5, 0.95)),
                    FIGURES[metric.figure][1],
                    metric.help,
                    span=6,
                )
                for metric in metrics.DISTRIBUTIONS
            ),
        ],
        variables=("target",),
    )


def sensor():
    def figure(name, span=6):
        title, unit = FIGURES[name]
        return graph(title, {title: of_key(KEY_METRICS[name])}, unit, KEY_METRICS[name].help, span)

    def labelled(metric, text):
        return f'label_replace({of_key(metric)}, "text", "{text}", "", "")'

    spreads = ("predictive_std", "model_std", "noise_std", "recent_error")
    none = f'label_replace({of_key(metrics.KEY_STATUS)}, "reason", "none", "", "")'
    needs = f"{of_key(metrics.KEY_ATTENTION, 'reason')} or on () {none}"
    return board(
        "sensor",
        [
            graph_with_band(
                "Calibrated value",
                *(of_key(KEY_METRICS[name]) for name in ("mean", "lower", "upper", "last_reference")),
                about="The last value at each scrape, with its interval. The output has every one.",
            ),
            number("Status", of_key(metrics.KEY_STATUS, "status"), legend="{{status}}"),
            number("Need of attention", needs, legend="{{reason}}"),
            number(
                "Learning",
                f"{labelled(metrics.KEY_FROZEN, 'frozen')} or on () {labelled(metrics.KEY_STATUS, 'on')}",
                legend="{{text}}",
                about=wording.STATES["frozen"],
            ),
            number("References", of_key(KEY_METRICS["n"])),
            *(
                number(FIGURES[name][0], of_key(KEY_METRICS[name]), FIGURES[name][1])
                for name in ("reference_age", "reading_age")
            ),
            graph(
                "Uncertainty and error",
                {FIGURES[name][0]: of_key(KEY_METRICS[name]) for name in spreads},
                about="In the reference's units. An honest model's recent error is near its predictive std.",
                span=24,
            ),
            graph("Coefficients", {"{{term}}": of_key(metrics.COEFFICIENT, "term")}, span=8),
            graph(
                "Correction",
                {"Correction": of_key(KEY_METRICS["correction"])},
                about=wording.TERMS["Correction"],
                span=8,
            ),
            graph(
                "Standard errors of the coefficients", {"{{term}}": of_key(metrics.STD_ERROR, "term")}, span=8
            ),
            *map(figure, ("recent_coverage", "entropy", "reference_age", "reading_age")),
        ],
        variables=("target", "key"),
    )


def service():
    lag, restore = f"{metrics.LAG.name}{{{FLEET}}}", metrics.RESTORE_TIME.name
    references = rate(metrics.REFERENCES, "outcome")
    return board(
        "service",
        [
            number("Workers ready", f"sum({metrics.READY.name}{{{FLEET}}})"),
            number(
                "Workers down or unhealthy",
                f'sum(1 - up{{job="streamer"}}) + (sum(1 - {metrics.HEALTHY.name}) or vector(0))',
                alarm="red",
            ),
            number("Partitions", f"sum({metrics.PARTITIONS.name}{{{FLEET}}})"),
            number("Readings a second", rate(metrics.EVENTS)),
            number("Lag", f"sum({lag})"),
            number(
                "Aborts in this range",
                f"round(sum(increase({metrics.ABORTS.name}{{{FLEET}}}[$__range])))",
                alarm="orange",
            ),
            graph("Readings a second, by worker", {"{{instance}}": rate(metrics.EVENTS, "instance")}),
            graph("Lag in messages", {"{{topic}} {{partition}}": f"max by (topic, partition) ({lag})"}),
            timing("Latency", metrics.LATENCY),
            timing("Commit time", metrics.COMMIT_TIME),
            graph(
                "Records left out, a second",
                {"{{reason}}": rate(metrics.REJECTS, "reason"), "skipped": rate(metrics.SKIPPED)},
                span=8,
            ),
            graph(
                "Joined references a second",
                {"{{outcome}}": references},
                about=metrics.REFERENCES.help,
                span=8,
            ),
            graph(
                "Aborts a second",
                {"{{instance}}": rate(metrics.ABORTS, "instance")},
                about=metrics.ABORTS.help,
                span=8,
            ),
            graph(
                "Time unable to commit",
                {"{{instance}}": f"{metrics.FAILING.name}{{{FLEET}}}"},
                "s",
                "The worker's /healthz and its log say why.",
            ),
            graph(
                "Keys, as a share of their limit",
                {"{{instance}}": f"{metrics.KEY_LIMIT.name}{{{FLEET}}}"},
                "percentunit",
                metrics.KEY_LIMIT.help,
            ),
            graph(
                "Mean time to restore a partition",
                {"{{instance}}": f"{restore}_sum{{{FLEET}}} / {restore}_count"},
                "s",
                span=8,
            ),
            graph(
                "Share of a core",
                {
                    "{{instance}}": of_workers("rate(process_cpu_seconds_total[$__rate_interval])"),
                    "{{instance}}, summaries": rate(metrics.MONITOR_TIME, "instance"),
                },
                "percentunit",
                span=8,
            ),
            graph(
                "Resident memory",
                {"{{instance}}": of_workers("process_resident_memory_bytes")},
                "bytes",
                span=8,
            ),
        ],
    )


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).with_name("dashboards")
    for make in (fleet, sensor, service):
        text = json.dumps(make().build(), cls=JSONEncoder, indent=1, sort_keys=True)
        (folder / f"{make.__name__}.json").write_text(text + "\n")
