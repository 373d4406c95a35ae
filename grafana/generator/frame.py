"""What both dashboards have around their panels: the variables, the links and the grid."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count

from grafana_foundation_sdk.builders.dashboard import (
    Dashboard,
    DashboardLink,
    DatasourceVariable,
    QueryVariable,
    Row,
    TextBoxVariable,
)
from grafana_foundation_sdk.models import dashboard as model

from panels import DATA_SOURCE, RUNBOOK, Panel
from promql import REPLICAS_IN_RANGE

GRID_WIDTH = 24


@dataclass(frozen=True)
class Line:
    """Panels side by side. They share the grid's width evenly, unless `widths` says otherwise."""

    height: int
    panels: Sequence[Panel]
    widths: Sequence[int] = ()


def label_variable(name: str, description: str, query: str) -> QueryVariable:
    return (
        QueryVariable(name)
        .label(name.capitalize())
        .description(description)
        .datasource(DATA_SOURCE)
        .query(query)
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
    )


def namespace_variable() -> QueryVariable:
    query = "label_values(metamirror_build_info, namespace)"
    return with_all(label_variable("namespace", "Tells topologies of the same name apart.", query))


def with_all(variable: QueryVariable) -> QueryVariable:
    everything = model.VariableOption(text=["All"], value=["$__all"])
    return variable.multi(True).include_all(True).all_value(".*").current(everything)


def repository_variable() -> TextBoxVariable:
    return (
        TextBoxVariable("repository")
        .label("Repository")
        .description(
            "The address under which your copy of the repository shows docs/runbook.md, for the links."
        )
        .default_value("")
    )


def topic_variable() -> QueryVariable:
    metrics = ['records_total{outcome="mirrored"}', "topic_unavailable", "topic_stage"]
    seen = " or ".join(f"present_over_time(metamirror_{metric}[$__range])" for metric in metrics)
    # `label_values` takes only a selector, and the topology needs a join.
    query = f"query_result(group by (topic) (({seen}) and on (job, instance) {REPLICAS_IN_RANGE}))"
    return with_all(label_variable("topic", "Source topics.", query).regex('/topic="([^"]+)"/'))


def dashboard(
    name: str, description: str, rows: Mapping[str, Sequence[Line]], *, since: str, refresh: str
) -> model.Dashboard:
    topologies = 'label_values(metamirror_build_info{namespace=~"$namespace"}, topology)'
    siblings = DashboardLink("metamirror").type(model.DashboardLinkType.DASHBOARDS).tags(["metamirror"])
    builder = (
        Dashboard(f"metamirror / {name}")
        .uid(f"metamirror-{name.lower()}")
        .description(description)
        .tags(["metamirror", "kafka"])
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .time(since, "now")
        .refresh(refresh)
        .link(siblings.include_vars(True))
        .link(
            DashboardLink("Runbook")
            .type(model.DashboardLinkType.LINK)
            .url(RUNBOOK)
            .icon("doc")
            .target_blank(True)
        )
        .with_variable(DatasourceVariable("datasource").label("Data source").type("prometheus"))
        .with_variable(namespace_variable())
        .with_variable(label_variable("topology", "The name in the topology file.", topologies))
        .with_variable(topic_variable())
        .with_variable(repository_variable())
    )
    ids = count(1)
    for title, lines in rows.items():
        builder.with_row(Row(title).id(next(ids)))
        for line in lines:
            widths = line.widths or [GRID_WIDTH // len(line.panels)] * len(line.panels)
            for panel, width in zip(line.panels, widths, strict=True):
                builder.with_panel(
                    panel.id(next(ids)).datasource(DATA_SOURCE).span(width).height(line.height)
                )
    return builder.build()
