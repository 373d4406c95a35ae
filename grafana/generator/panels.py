"""The four kinds of panel that the dashboards use."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from string import ascii_uppercase

from grafana_foundation_sdk.builders import common, heatmap, prometheus, stat, table, timeseries
from grafana_foundation_sdk.builders.dashboard import DashboardLink, FieldColor
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models import units
from grafana_foundation_sdk.models.dashboard import (
    DataSourceRef,
    DataTransformerConfig,
    DynamicConfigValue,
    FieldColorModeId,
)
from grafana_foundation_sdk.models.heatmap import HeatmapColorMode, HeatmapColorScale
from grafana_foundation_sdk.models.prometheus import PromQueryFormat, QueryEditorMode

from promql import MOST_TOPICS, highest, lowest
from style import Style, by_thresholds, fixed_color, thresholds

Panel = stat.Panel | timeseries.Panel | table.Panel | heatmap.Panel

DATA_SOURCE = DataSourceRef(type_val="prometheus", uid="${datasource}")
RUNBOOK = "${repository:raw}/docs/runbook.md"
NARROWEST_COLUMN = 90


@dataclass(frozen=True)
class Column:
    heading: str
    expression: str
    style: Style = Style()


def query(index: int, expression: str) -> prometheus.Dataquery:
    return (
        prometheus.Dataquery()
        .ref_id(ascii_uppercase[index])
        .datasource(DATA_SOURCE)
        .editor_mode(QueryEditorMode.CODE)
        .expr(expression)
    )


def figure(title: str, description: str, expressions: str | Mapping[str, str], style: Style) -> stat.Panel:
    """The present value of one expression, or of several side by side under their legends."""
    is_single = isinstance(expressions, str)
    panel = (
        stat.Panel()
        .title(title)
        .description(description)
        .unit(style.unit)
        .color_scheme(by_thresholds())
        .thresholds(thresholds(style.color, style.limits))
        .mappings(style.mappings())
        # `lastNotNull` would drop a NaN, and so turn "Idle" into "Not known".
        .reduce_options(common.ReduceDataOptions().calcs(["last"]))
        # Left to fill its panel, a long word would be read as more important than a number.
        .text(common.VizTextDisplayOptions().value_size(30))
        .graph_mode(options.BigValueGraphMode.NONE)
        .text_mode(options.BigValueTextMode.VALUE if is_single else options.BigValueTextMode.VALUE_AND_NAME)
    )
    if style.decimals is not None:
        panel.decimals(style.decimals)
    by_legend = {title: expressions} if isinstance(expressions, str) else expressions
    for index, (legend, expression) in enumerate(by_legend.items()):
        panel.with_target(query(index, expression).instant().legend_format(legend))
    return panel


def alarm(
    title: str, description: str, expression: str, style: Style, alert: str | None = None
) -> stat.Panel:
    """A figure that says whether something is wrong, with a link to the runbook, at that alert's entry."""
    anchor = f"#metamirror{alert.lower()}" if alert else ""
    link = DashboardLink("Runbook").url(RUNBOOK + anchor).target_blank(True)
    size = common.VizTextDisplayOptions().value_size(22)
    panel = figure(title, description, expression, style).links([link]).text(size)
    return panel.color_mode(options.BigValueColorMode.BACKGROUND_SOLID)


def graph(
    title: str,
    description: str,
    by_legend: Mapping[str, str],
    unit: str,
    *,
    stacked: bool = False,
    colors: Mapping[str, str] | None = None,
    limits: Mapping[float, str] | None = None,
    least_top: float = 1,
) -> timeseries.Panel:
    """Values over time. `colors` goes by the name of a series, and `limits` are drawn as dashed lines.

    The axis reaches at least `least_top`. Left alone, it would run to 100 over zeros, which is 10000%.
    """
    stacking = options.StackingMode.NORMAL if stacked else options.StackingMode.NONE
    panel = (
        timeseries.Panel()
        .title(title)
        .description(description)
        .unit(unit)
        .min(0)
        .axis_soft_max(least_top)
        .color_scheme(FieldColor().mode(FieldColorModeId.PALETTE_CLASSIC))
        .fill_opacity(40 if stacked else 8)
        .stacking(common.StackingConfig().mode(stacking).group("A"))
        .legend(common.VizLegendOptions().show_legend(True).placement(options.LegendPlacement.BOTTOM))
        .tooltip(
            common.VizTooltipOptions()
            .mode(options.TooltipDisplayMode.MULTI)
            .sort(options.SortOrder.DESCENDING)
        )
    )
    if limits:
        dashed = common.GraphThresholdsStyleConfig().mode(options.GraphThresholdsStyleMode.DASHED)
        panel.thresholds(thresholds("transparent", limits)).thresholds_style(dashed)
    for name, color in (colors or {}).items():
        panel.override_by_name(name, fixed_color(color))
    for index, (legend, expression) in enumerate(by_legend.items()):
        panel.with_target(query(index, expression).range().legend_format(legend))
    return panel


def topics_graph(
    title: str,
    description: str,
    by_topic: str,
    unit: str,
    *,
    is_low_bad: bool = False,
    limits: Mapping[float, str] | None = None,
    least_top: float = 1,
) -> timeseries.Panel:
    """The worst topics over time, with a legend that is sorted by their latest values."""
    which, chosen = ("lowest", lowest(by_topic)) if is_low_bad else ("highest", highest(by_topic))
    description += f" It shows the {MOST_TOPICS} topics that were {which} in the time range."
    panel = graph(title, description, {"{{topic}}": chosen}, unit, limits=limits, least_top=least_top)
    return panel.fill_opacity(0).legend(
        common.VizLegendOptions()
        .show_legend(True)
        .display_mode(options.LegendDisplayMode.TABLE)
        .placement(options.LegendPlacement.BOTTOM)
        .calcs(["last", "min" if is_low_bad else "max"])
        .sort_by("Last")
        .sort_desc(not is_low_bad)
    )


def listing(
    title: str,
    description: str,
    labels: Mapping[str, str],
    values: str | Sequence[Column],
    *,
    sort_by: str | None = None,
    descending: bool = True,
    widths: Mapping[str, int] | None = None,
    if_empty: str = "No data",
) -> table.Panel:
    """A table with a column for each label, and then for each value. A bare expression gives only labels.

    `widths` are in pixels, by heading. The other columns share what is left.
    """
    columns = [] if isinstance(values, str) else values
    expressions = [values] if isinstance(values, str) else [column.expression for column in values]
    panel = table.Panel().title(title).description(description).unit(units.NoUnit)
    panel.color_scheme(by_thresholds()).cell_options(options.TableAutoCellOptions()).filterable(True)
    panel.min_width(NARROWEST_COLUMN).no_value(if_empty)
    for index, expression in enumerate(expressions):
        panel.with_target(query(index, expression).instant().format(PromQueryFormat.TABLE))

    headings = dict(labels)
    colored = DynamicConfigValue("custom.cellOptions", options.TableColorTextCellOptions())
    for letter, column in zip(ascii_uppercase, columns):
        # Grafana puts a query's letter in the field's name only if there are several queries.
        headings[f"Value #{letter}" if len(columns) > 1 else "Value"] = column.heading
        panel.override_by_name(column.heading, [*column.style.properties(), colored])
    # A row that lacks a label is about all its values, and would otherwise show `if_empty` there.
    for heading in labels.values():
        panel.override_by_name(heading, [DynamicConfigValue("noValue", "all")])
    for heading, width in (widths or {}).items():
        panel.override_by_name(heading, [DynamicConfigValue("custom.width", width)])
    if len(columns) > 1:
        panel.with_transformation(DataTransformerConfig("merge", options={}))
    organize = {
        "excludeByName": {name: True for name in ("Time", "Value") if name not in headings},
        "indexByName": {name: index for index, name in enumerate(headings)},
        "renameByName": headings,
    }
    panel.with_transformation(DataTransformerConfig("organize", options=organize))
    if sort_by:
        panel.sort_by([common.TableSortByFieldState().display_name(sort_by).desc(descending)])
    return panel


def latency_heatmap(title: str, description: str, buckets: str) -> heatmap.Panel:
    """`buckets` gives records a second by `le`."""
    return (
        heatmap.Panel()
        .title(title)
        .description(description)
        .unit(units.CountsPerSecond)
        .with_target(query(0, buckets).range().format(PromQueryFormat.HEATMAP).legend_format("{{le}}"))
        .max_data_points(120)
        .color(
            heatmap.HeatmapColorOptions()
            .mode(HeatmapColorMode.SCHEME)
            .scheme("Oranges")
            .fill("dark-orange")
            .scale(HeatmapColorScale.EXPONENTIAL)
            .exponent(0.5)
            .steps(64)
        )
        .rows_frame(heatmap.RowsHeatmapOptions().layout(options.HeatmapCellLayout.LE))
        .y_axis(heatmap.YAxisConfig().unit(units.Seconds))
        .cell_values(heatmap.CellValues().unit(units.CountsPerSecond))
        .mode(options.TooltipDisplayMode.SINGLE)
        .show_y_histogram()
        .show_legend()
    )
