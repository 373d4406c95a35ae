"""Draws both dashboards for a healthy run, a backfill and a bad day, into the folder that PICTURES names."""

import os
import time
from pathlib import Path

import pytest
import yaml

from dashboards import DASHBOARDS, RULE_FILE, Prometheus
from harness import hermes
from harness.browser import chromium
from harness.kafka import DAY, traffic
from pictures import draw

MINUTES_BEFORE, MINUTES_AFTER = 3, 7
SERVICES = ["orders", "payments", "reviews", "stock", "search", "mail"]
EVENTS = ["created", "changed", "closed", "failed", "seen"]


def live(size):
    return lambda number: [hermes.order(number) for _ in range(1 + (size + number // 150) % 7)]


@pytest.mark.timeout(1800)
def test_draw_the_dashboards(kafka, product, registry, name):
    def topics(team):
        return [f"{team}.{service}-{event}" for service in SERVICES for event in EVENTS]

    healthy, old, troubled = topics("shop"), topics("archive"), topics("market")
    kafka.create_all(healthy + old + troubled, config={"retention.ms": 7 * DAY})
    for size, topic in enumerate(old, 1):
        begin, count = hermes.now() - int(6.72 * DAY), 150 * size
        kafka.produce(topic, (hermes.order(n, at=begin + n * 6 * DAY // count) for n in range(count)))
    broken, gone, replaced, avro = troubled[0], troubled[7], troubled[13], troubled[5]
    registry.register(avro, 1, 1, hermes.SCHEMA)
    for topic in healthy[:9]:
        kafka.produce(topic, [hermes.order(0)])
        kafka.commit(f"{topic}-reader", topic, {0: 1})

    streams = [
        {"from": [topic for topic in troubled if topic != avro]},
        {"from": avro, "content_type": "avro"},
    ]
    topologies = {
        "healthy": product.topology(kafka.address, [{"from": healthy}], name=f"{name}-healthy"),
        "backfill": product.topology(kafka.address, [{"from": old}], name=f"{name}-backfill", rate_limit=80),
        "bad-day": product.topology(
            kafka.address, streams, name=f"{name}-bad-day", schemas={"registry": registry.url}
        ),
    }
    replicas = [product.run(file).await_ready() for file in [*topologies.values(), topologies["healthy"]]]
    prometheus = Prometheus(product, replicas, yaml.safe_load(RULE_FILE.read_text()))
    start = int(time.time())

    def payments(version):
        return lambda n: [hermes.payment(n, version=version)]

    makers = {topic: live(size) for size, topic in enumerate(healthy + troubled)} | {avro: payments(1)}
    with traffic(kafka, makers):
        time.sleep(60 * MINUTES_BEFORE)
    product.call("verify", topologies["healthy"])
    registry.outage = 503
    kafka.delete_all([gone, f"{replaced}.mirror"])
    del makers[gone]
    with traffic(kafka, makers | {avro: payments(2), broken: lambda n: [hermes.broken_order(n)]}):
        time.sleep(60 * MINUTES_AFTER)
        end = int(time.time())

    folder = Path(os.environ["PICTURES"])
    with chromium() as running:
        for run in topologies:
            for title, dashboard in DASHBOARDS.items():
                draw(
                    running, prometheus, dashboard, f"{name}-{run}", start, end, folder / f"{title}-{run}.png"
                )
    assert prometheus.read("Topics in trouble", topology=f"{name}-bad-day") == 4
    assert prometheus.query('ALERTS{topology!~".*bad-day", severity="critical", alertstate="firing"}') == []
