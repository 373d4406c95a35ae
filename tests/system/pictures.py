"""A dashboard as a picture: a real Prometheus' answers, drawn in Chromium by Grafana's own components."""

import functools
import re
import shutil
import subprocess

from dashboards import interpolate, panels
from harness import ROOT, eventually

BUILD = ROOT / "target/draw"
WIDTH, ROW_HEIGHT, STEP_SECONDS = 1600, 38, 5


@functools.cache
def bundle():
    shutil.copytree(ROOT / "grafana/draw", BUILD, dirs_exist_ok=True)
    subprocess.run(["npm", "install", "--silent"], cwd=BUILD, check=True)
    flags = [
        "--bundle",
        "--outfile=bundle.js",
        "--loader:.ttf=empty",
        "--define:global=window",
        "--log-level=error",
    ]
    flags.append('--define:process.env.NODE_ENV="production"')
    subprocess.run(["npm", "exec", "--", "esbuild", "panels.jsx", *flags], cwd=BUILD, check=True)
    return BUILD / "bundle.js"


def frames(prometheus, panel, target, topology, start, end):
    """A query's answer in the shape that Grafana's data source gives it."""
    span = {"__range": f"{end - start}s", "__rate_interval": "1m", "__interval": f"{STEP_SECONDS}s"}
    query = interpolate(target["expr"], topology, **span)
    if target["instant"]:
        found = prometheus.api("query", query=query, time=end)["result"]
    else:
        found = prometheus.api("query_range", query=query, start=start, end=end, step=STEP_SECONDS)["result"]

    def frame(points, labels=(), **value_field):
        times = {"name": "Time", "type": "time", "values": [at * 1000 for at, _ in points]}
        times["config"] = {"interval": STEP_SECONDS * 1000}  # so that a line has gaps where its series has
        values = {"name": "Value", "type": "number", "values": [float(value) for _, value in points]}
        return {"refId": target["refId"], "fields": [times, *labels, values | value_field]}

    if target.get("format") == "table" and found:
        names = sorted({name for series in found for name in series["metric"]})
        labels = [
            {"name": name, "type": "string", "values": [series["metric"].get(name, "") for series in found]}
            for name in names
        ]
        name = f"Value #{target['refId']}" if len(panel["targets"]) > 1 else "Value"
        return [frame([series["value"] for series in found], labels, name=name)]

    def legend(series):
        return re.sub(r"{{(\w+)}}", lambda label: series["metric"].get(label[1], ""), target["legendFormat"])

    return [
        frame(series.get("values") or [series["value"]], config={"displayNameFromDS": legend(series)})
        for series in found
    ]


def draw(chromium, prometheus, dashboard, topology, start, end, path):
    answers = {
        str(panel["id"]): [
            frame
            for target in panel["targets"]
            for frame in frames(prometheus, panel, target, topology, start, end)
        ]
        for panel in panels(dashboard)
    }
    height = ROW_HEIGHT * max(panel["gridPos"]["y"] + panel["gridPos"]["h"] for panel in dashboard["panels"])
    tab, errors = chromium.new_page(viewport={"width": WIDTH, "height": height}), []
    tab.on("pageerror", errors.append)
    # The components need an origin. They ask it for a Grafana server's fonts and icons, and get none.
    tab.route("**", lambda route: route.fulfill(body=""))
    tab.route(
        "http://127.0.0.1/", lambda route: route.fulfill(body="<!doctype html>", content_type="text/html")
    )
    tab.goto("http://127.0.0.1/")
    tab.add_script_tag(path=bundle())
    tab.add_style_tag(path=bundle().with_suffix(".css"))
    assert errors == [], errors
    drawing = {"panels": dashboard["panels"], "answers": answers, "fromMs": start * 1000, "toMs": end * 1000}
    tab.evaluate("drawing => draw(drawing)", drawing)
    graphs = [
        panel for panel in panels(dashboard) if panel["type"] == "timeseries" and answers[str(panel["id"])]
    ]
    eventually(lambda: errors or tab.locator("canvas").count() == len(graphs))
    assert errors == [], errors
    tab.screenshot(path=path)
    tab.close()
