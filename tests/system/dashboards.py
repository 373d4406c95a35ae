"""The dashboards' files, and a real Prometheus that is asked as Grafana would ask it."""

import json
import math
import re
import time
from urllib.parse import urlencode

import yaml

from harness import ROOT, eventually
from harness.product import get

DASHBOARDS = {path.stem: json.loads(path.read_text()) for path in sorted(ROOT.glob("grafana/*.json"))}
RULE_FILE = ROOT / "deploy/prometheus/alerts.yaml"


def panels(dashboard):
    return [panel for panel in dashboard["panels"] if panel["type"] != "row"]


PANELS = [panel for dashboard in DASHBOARDS.values() for panel in panels(dashboard)]


def find_panel(title):
    [panel] = [panel for panel in PANELS if panel["title"] == title]
    return panel


def columns(table):
    """A table's field names, each with its heading."""
    return table["transformations"][-1]["options"]["renameByName"]


def column(table, heading):
    """The query behind a table's column, and the column's settings."""
    [field] = [field for field, shown in columns(table).items() if shown == heading]
    [target] = [target for target in table["targets"] if field in ("Value", f"Value #{target['refId']}")]
    overrides = [each for each in table["fieldConfig"]["overrides"] if each["matcher"]["options"] == heading]
    return target, {entry["id"]: entry["value"] for override in overrides for entry in override["properties"]}


def words(settings):
    """What Grafana shows in place of some numbers, and under "null" in place of no value."""
    found = {}
    for mapping in settings.get("mappings", []):
        if mapping["type"] == "special":
            found[mapping["options"]["match"]] = mapping["options"]["result"]
        else:
            found |= {float(number): result for number, result in mapping["options"].items()}
    return found


def hurried_rules():
    """The rules without their wait of a minute. Burn rates come out too high, so only their signs count."""
    rules = yaml.safe_load(RULE_FILE.read_text())
    for group in rules["groups"]:
        group["interval"] = "2s"
    return rules


class Prometheus:
    """It scrapes the processes, and evaluates the rules."""

    def __init__(self, product, processes, rules, scrape_interval="1s"):
        config, self.began = product.folder / "prometheus.yaml", time.time()
        (product.folder / "rules.yaml").write_text(yaml.dump(rules))
        targets = [process.url.removeprefix("http://") for process in processes]
        pods = {"targets": targets, "labels": {"namespace": "shop"}}
        # A timeout cannot be above the interval, and a busy machine needs a second.
        settings = {
            "global": {"scrape_interval": scrape_interval, "evaluation_interval": "1s"},
            "rule_files": ["rules.yaml"],
            "scrape_configs": [{"job_name": "metamirror", "static_configs": [pods]}],
        }
        config.write_text(yaml.dump(settings))
        server = product.start(
            f"--config.file={config}",
            f"--storage.tsdb.path={product.folder / 'tsdb'}",
            "--web.listen-address=127.0.0.1:0",
            binary="prometheus",
        )
        found = eventually(lambda: re.search(r'"Listening on".* address=(127[\d.:]+)', server.log))
        self.url = f"http://{found[1]}"
        eventually(lambda: get(f"{self.url}/-/ready")[0] == 200)
        eventually(lambda: len(self.query("metamirror_build_info")) == len(processes))

    def api(self, path, **parameters):
        status, body = get(f"{self.url}/api/v1/{path}?{urlencode(parameters)}")
        assert status == 200, (parameters, body)
        return json.loads(body)["data"]

    def query(self, expression, ahead=0):
        """Pairs of labels and value."""
        found = self.api("query", query=expression, time=time.time() + ahead)["result"]
        return [(series["metric"], float(series["value"][1])) for series in found]

    def target(self, target, **variables):
        """What a panel's query returns: pairs of labels and value, over all points in time."""
        expression = interpolate(target["expr"], **variables)
        if target["instant"]:
            return self.query(expression)
        found = self.api("query_range", query=expression, start=self.began, end=time.time(), step=1)
        return [(s["metric"], float(value)) for s in found["result"] for _, value in s["values"]]

    def read(self, title, heading=None, by="topic", **variables):
        """What a panel, or a table's column, shows now: a number or a word for each value of a label.

        Series without that label go by their legend, and a stat with one query gives just its value.
        """
        panel = find_panel(title)
        targets, settings = panel["targets"], panel["fieldConfig"]["defaults"]
        if heading:
            *targets, settings = column(panel, heading)
        texts = {value: result["text"] for value, result in words(settings).items()}
        shown = {
            labels.get(by) or target["legendFormat"]: texts.get("nan" if math.isnan(value) else value, value)
            for target in targets
            for labels, value in self.query(interpolate(target["expr"], **variables))
        }
        return shown.get(title, shown or texts["null"]) if panel["type"] == "stat" else shown

    def rows(self, title, **variables):
        """The rows of a table that has only labels, as tuples."""
        table = find_panel(title)
        found = self.target(table["targets"][0], **variables)
        return {tuple(labels.get(label, "") for label in columns(table)) for labels, _ in found}

    def options(self, variable, **variables):
        """What a query variable offers."""
        function, argument = re.fullmatch(r"(\w+)\((.*)\)", variable["query"]).groups()
        if function == "label_values":
            metric, label = interpolate(argument, **variables).rsplit(", ", 1)
            return set(self.api(f"label/{label}/values", **{"match[]": metric}))
        assert function == "query_result"
        found = self.query(interpolate(argument, **variables))
        lines = (",".join(f'{key}="{value}"' for key, value in labels.items()) for labels, _ in found)
        return {re.search(variable["regex"].strip("/"), line)[1] for line in lines}


def interpolate(expression, topology="", topic=".*", **others):
    values = {"topology": topology, "topic": topic, "namespace": ".*"}
    values |= {"__rate_interval": "10m", "__range": "3600s", "__interval": "2s"} | others
    return re.sub(r"\$(\w+)", lambda found: values[found[1]], expression)


def await_equal(compute, expected, timeout=60):
    """`eventually`, with a failure that shows the difference."""
    last = [None]

    def matches():
        last[0] = compute()
        return last[0] == expected

    try:
        eventually(matches, timeout, interval=0.5)
    except AssertionError:
        assert last[0] == expected, last[0]
        raise
