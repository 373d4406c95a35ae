"""The dashboards' JSON, and some queries on made-up series. test_dashboards.py runs all on real ones."""

import itertools
import json
import re
import subprocess
import sys

import pytest
import yaml
from grafana_foundation_sdk.models import units

from dashboards import DASHBOARDS, PANELS, column, columns, find_panel, interpolate, panels, words
from harness import ROOT

UNITS = {value for key, value in vars(units).items() if isinstance(value, str) and not key.startswith("_")}

each_dashboard = pytest.mark.parametrize("dashboard", DASHBOARDS.values(), ids=DASHBOARDS)


def generate(*arguments):
    command = [sys.executable, ROOT / "grafana/generator/generate.py", *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    return done.returncode, done.stderr


def test_the_committed_json_is_current():
    assert generate("--check") == (0, "")


def test_the_check_names_a_file_that_was_edited(tmp_path):
    assert generate("--folder", tmp_path) == (0, "")
    (tmp_path / "migration.json").write_text(json.dumps(DASHBOARDS["migration"] | {"refresh": "5s"}))
    complaint = "Not current: migration.json. Run scripts/dashboards.\n"
    assert generate("--check", "--folder", tmp_path) == (1, complaint)


@each_dashboard
def test_every_panel_has_a_description_a_unit_and_the_variables(dashboard):
    variables = [variable["name"] for variable in dashboard["templating"]["list"]]
    assert variables == ["datasource", "namespace", "topology", "topic", "repository"]
    for panel in panels(dashboard):
        title, config = panel["title"], panel["fieldConfig"]
        assert panel["description"].endswith("."), title
        assert config["defaults"]["unit"] in UNITS, title
        for override in config["overrides"]:
            properties = {entry["id"]: entry["value"] for entry in override["properties"]}
            if panel["type"] == "table":
                assert override["matcher"]["options"] in columns(panel).values(), title
                assert properties.get("unit", units.NoUnit) in UNITS, title
        for holder in (panel, *panel["targets"]):
            assert holder["datasource"] == {"type": "prometheus", "uid": "${datasource}"}, title
        chosen = 'namespace=~"$namespace", topology="$topology"'
        assert all(chosen in target["expr"] for target in panel["targets"]), title


@each_dashboard
def test_panels_fill_the_grid_without_overlap(dashboard):
    assert len({panel["id"] for panel in dashboard["panels"]}) == len(dashboard["panels"])
    cells = sorted(
        (box["y"] + down, box["x"] + right)
        for box in (panel["gridPos"] for panel in dashboard["panels"])
        for down, right in itertools.product(range(box["h"]), range(box["w"]))
    )
    assert cells == list(itertools.product(range(cells[-1][0] + 1), range(24)))


def test_provisioning_gives_the_dashboards_their_data_source():
    folder = ROOT / "grafana/provisioning"
    [source] = yaml.safe_load((folder / "datasources/prometheus.yaml").read_text())["datasources"]
    [provider] = yaml.safe_load((folder / "dashboards/metamirror.yaml").read_text())["providers"]
    assert source["isDefault"] and provider["type"] == "file"
    assert {d["templating"]["list"][0]["query"] for d in DASHBOARDS.values()} == {source["type"]}


def test_the_uids_that_links_and_bookmarks_use_stay():
    assert [board["uid"] for board in DASHBOARDS.values()] == [
        "metamirror-migration",
        "metamirror-operations",
    ]


def test_a_missing_value_is_a_word_and_never_green():
    settings = [panel["fieldConfig"]["defaults"] for panel in PANELS if panel["type"] == "stat"]
    for table in (panel for panel in PANELS if panel["type"] == "table"):
        headings = [heading for field, heading in columns(table).items() if field.startswith("Value")]
        settings += [column(table, heading)[1] for heading in headings]
    shown = {(words(each)["null"]["text"], words(each)["null"]["color"]) for each in settings}
    plain = {(text, "text") for text in ("Not reported", "No records")}
    assert shown == plain | {("Not known", "#808080"), ("None scraped", "red")}


def test_no_graph_draws_every_topic_or_lets_zeros_stretch_its_axis():
    for graph in (panel for panel in PANELS if panel["type"] == "timeseries"):
        assert graph["fieldConfig"]["defaults"]["custom"]["axisSoftMax"] > 0, graph["title"]
        for target in graph["targets"]:
            is_by_topic = "{{topic}}" in target["legendFormat"]
            assert is_by_topic == bool(re.search(r"(top|bottom)k\(20,", target["expr"])), graph["title"]


def test_links_lead_to_entries_of_the_runbook():
    anchors = set(re.findall(r"docs/runbook.md#(\w+)", json.dumps(DASHBOARDS)))
    entries = re.findall(r"^## (\w+)$", (ROOT / "docs/runbook.md").read_text().lower(), re.M)
    assert anchors and anchors <= set(entries)


def test_the_panels_that_the_runbook_names_exist():
    named = set(re.findall(r"(?<!\*)\*([A-Z][\w -]+)\*(?!\*)", (ROOT / "docs/runbook.md").read_text()))
    assert named and named <= {panel["title"] for panel in PANELS}


def test_replicas_that_disagree_or_see_only_a_part(tmp_path):
    """These states last only moments in a real run."""
    of_a = {
        'build_info{topology="shop"}': 1,
        "ready{}": 1,
        'groups{place="source"}': 4,
        "group_sync_timestamp_seconds{}": 1,
        'topic_stage{topic="disputed", stage="caught_up"}': 1,
        'topic_stage{topic="unowned", stage="copying"}': 1,
        'topic_stage{topic="starting", stage="caught_up"}': 1,
        'lag_records{topic="disputed", partition="0"}': 7,
        'lag_records{topic="unowned", partition="0"}': 0,
        'lag_records{topic="starting", partition="0"}': 0,
    }
    of_b = {
        'build_info{topology="shop"}': 1,
        "ready{}": 0,
        'groups{place="mirror"}': 0,
        "group_sync_timestamp_seconds{}": 0,
        'topic_stage{topic="disputed", stage="copying"}': 1,
        'lag_records{topic="disputed", partition="0"}': 7,
        'partition_paused{topic="starting", partition="1", cause="starting"}': 1,
    }
    stage, stage_settings = column(find_panel("Topics"), "Stage")
    number = {word["text"]: value for value, word in words(stage_settings).items()}
    stages = {"disputed": "Copying", "unowned": "Copying", "starting": "Caught up"}
    counts = {target["legendFormat"]: target for target in find_panel("Topics by stage")["targets"]}
    [last_sync] = find_panel("Last sync")["targets"]
    expected = [
        (stage, {f'{{topic="{topic}"}}': number[word] for topic, word in stages.items()}),
        (counts["Copying"], {"{}": 2}),
        (counts["Caught up"], {"{}": 1}),
        (column(find_panel("Topics"), "Backlog")[0], {'{topic="disputed"}': 7}),
        (find_panel("Groups by place")["targets"][0], {'{place="source"}': 4}),
        (last_sync, {"{}": -1}),
    ]
    check_queries(tmp_path, {"a": of_a, "b": of_b}, expected)


def test_a_graph_shows_the_worst_twenty_topics(tmp_path):
    exposed = {'build_info{topology="shop"}': 1}
    exposed |= {f'lag_records{{topic="t{lag}", partition="0"}}': lag for lag in range(30)}
    [target] = find_panel("Lag in records")["targets"]
    check_queries(tmp_path, {"a": exposed}, [(target, {f'{{topic="t{lag}"}}': lag for lag in range(10, 30)})])


def check_queries(folder, by_instance, expected):
    case = {
        "interval": "1m",
        "input_series": [
            {
                "series": "metamirror_" + series.replace("{", f'{{instance="{instance}", '),
                "values": str(value),
            }
            for instance, exposed in by_instance.items()
            for series, value in exposed.items()
        ],
        "promql_expr_test": [
            {
                "expr": interpolate(target["expr"], "shop"),
                "exp_samples": [{"labels": labels, "value": value} for labels, value in samples.items()],
            }
            for target, samples in expected
        ],
    }
    file = folder / "cases.yaml"
    file.write_text(yaml.dump({"tests": [case]}))
    done = subprocess.run(["promtool", "test", "rules", file], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
