"""The kinds of panel that the dashboards are made of."""

from string import ascii_uppercase

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models import dashboard as parts
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

SOURCE = options.DataSourceRef("prometheus", "${datasource}")
SENSOR_LINK = {
    "title": "Open this sensor",
    "url": "/d/streamer-sensor?${__url_time_range}&${datasource:queryparam}&${fleet:queryparam}"
    "&var-key=${__value.raw:percentencode}&var-target=${__data.fields.target}",
}


def query(expression, legend="", index=0):
    return prometheus.Dataquery().expr(expression).legend_format(legend).ref_id(ascii_uppercase[index])


def graph(title, lines, unit="short", about="", span=12):
    """`lines` maps each legend to its expression."""
    legend = common.VizLegendOptions().show_legend(True).placement(options.LegendPlacement.BOTTOM)
    return (
        timeseries.Panel()
        .title(title)
        .description(about)
        .datasource(SOURCE)
        .targets([query(each, name, index).range() for index, (name, each) in enumerate(lines.items())])
        .unit(unit)
        .fill_opacity(8)
        .show_points(options.VisibilityMode.NEVER)
        .legend(legend.display_mode(options.LegendDisplayMode.LIST))
        .tooltip(common.VizTooltipOptions().mode(options.TooltipDisplayMode.MULTI))
        .span(span)
        .height(8)
    )


def graph_with_band(title, value, lower, upper, reference, about):
    """A line inside a shaded band, with the references as dots."""

    def style(**properties):
        return [parts.DynamicConfigValue(name.replace("_", "."), each) for name, each in properties.items()]

    blue, plain = ({"mode": "fixed", "fixedColor": colour} for colour in ("blue", "text"))
    lines = {"Value": value, "Lower": lower, "Upper": upper, "Last reference": reference}
    return (
        graph(title, lines, "none", about, span=24)
        .fill_opacity(0)
        .height(10)
        .override_by_name("Value", style(color=blue, custom_lineWidth=2))
        .override_by_name("Lower", style(color=blue, custom_lineWidth=0))
        .override_by_name(
            "Upper", style(color=blue, custom_lineWidth=0, custom_fillBelowTo="Lower", custom_fillOpacity=20)
        )
        .override_by_name("Last reference", style(color=plain, custom_drawStyle="points", custom_pointSize=4))
    )


def number(title, expression, unit="short", alarm=None, legend="", span=4, about=""):
    """One figure. With `alarm` it takes that colour above zero; with `legend` it shows a label instead."""
    steps = (
        [parts.Threshold(None, "green"), parts.Threshold(1, alarm)]
        if alarm
        else [parts.Threshold(None, "text")]
    )
    return (
        stat.Panel()
        .title(title)
        .description(about)
        .datasource(SOURCE)
        .with_target(query(expression, legend).instant())
        .unit(unit)
        .thresholds(dashboard.ThresholdsConfig().mode(parts.ThresholdsMode.ABSOLUTE).steps(steps))
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .graph_mode(options.BigValueGraphMode.NONE)
        .text_mode(options.BigValueTextMode.NAME if legend else options.BigValueTextMode.VALUE)
        .span(span)
        .height(4)
    )


def sensor_table(title, columns, span):
    """A row for each key, sorted by the first column. `columns` maps each heading to (expression, unit)."""
    queries = [query(expression, index=index) for index, (expression, _) in enumerate(columns.values())]
    values = [f"Value #{letter}" for letter in ascii_uppercase] if len(columns) > 1 else ["Value"]
    renaming = {"excludeByName": {"Time": True}, "renameByName": dict(zip(values, columns, strict=False))}
    panel = (
        table.Panel()
        .title(title)
        .datasource(SOURCE)
        .targets([each.instant().format(PromQueryFormat.TABLE) for each in queries])
        .with_transformation(parts.DataTransformerConfig("merge", options={}))
        .with_transformation(parts.DataTransformerConfig("organize", options=renaming))
        .override_by_name("key", [parts.DynamicConfigValue("links", [SENSOR_LINK])])
        .sort_by([common.TableSortByFieldState().display_name(next(iter(columns))).desc(True)])
        .span(span)
        .height(10)
    )
    for heading, (_, unit) in columns.items():
        panel.override_by_name(heading, [parts.DynamicConfigValue("unit", unit)])
    return panel
