"""The chart's latency rules, at their own pace on a real Prometheus, through real outages."""

import pytest

from dashboards import Prometheus, await_equal
from harness import eventually, hermes
from harness.kafka import OwnKafka, traffic
from harness.kubernetes import Client

# One bad minute is enough for this objective's alert. A busy machine keeps well within the threshold.
OBJECTIVE = {"percent": 99.9, "seconds": 30}


@pytest.mark.timeout(1200)
def test_an_outage_spends_the_budget_and_alerts_while_it_lasts(kafka, product, registry, name, tmp_path):
    values = {"prometheusRule": {"enabled": True}, "latencyObjective": OBJECTIVE}
    rules = Client(tmp_path).render(values).one("PrometheusRule")["spec"]
    cases = sound, stalled, killed, cut_off = [
        f"{name}-{case}" for case in ("sound", "stalled", "killed", "cut")
    ]
    kafka.create_all([sound, stalled, killed])
    registry.register(stalled, 1, 1, hermes.SCHEMA)

    def start(brokers, topic, **stream):
        streams, schemas = [{"from": topic} | stream], {"registry": registry.url}
        return product.run(product.topology(brokers, streams, name=topic, schemas=schemas)).await_ready()

    def read(expression):
        return {labels["topology"]: value for labels, value in prometheus.query(expression)}

    def alerted(alert):
        return set(read(f'ALERTS{{alertname="Metamirror{alert}", alertstate="firing"}}'))

    def orders(number):
        return [hermes.order(number)]

    # A record of another version than 1 waits for the registry.
    makers = {
        sound: orders,
        killed: orders,
        stalled: lambda n: [hermes.payment(n, version=2 if registry.outage else 1)],
    }
    with OwnKafka(tmp_path / "kafka") as own:
        own.create(cut_off)
        replicas = {topic: start(kafka.address, topic) for topic in (sound, killed)}
        replicas[stalled] = start(kafka.address, stalled, content_type="avro")
        replicas[cut_off] = start(own.address, cut_off)
        # A scrape that timed out would cost the sound one a minute, so this is the chart's interval.
        prometheus = Prometheus(product, list(replicas.values()), rules, scrape_interval="15s")
        with traffic(kafka, makers):
            with traffic(own, {cut_off: orders}):
                await_equal(lambda: set(read("metamirror:live_records:increase2m > 0")), set(cases), 240)
                await_equal(lambda: read("metamirror:latency_budget_left:ratio"), dict.fromkeys(cases, 1))

            registry.outage = 503
            replicas[killed].kill()
            own.script("kill")
            # Where no replica is ready, one alert speaks for all topics.
            await_equal(lambda: alerted("LatencyBudgetBurning"), {stalled}, 480)
            assert set(read('ALERTS{alertname="MetamirrorNoReplicas"}')) == {killed, cut_off}

            # Not one late record has been mirrored, so the histograms alone would show nothing.
            timely = replicas[stalled].metric("live_latency_seconds_bucket", le=OBJECTIVE["seconds"])
            assert timely == replicas[stalled].metric("live_latency_seconds_count")
            # The budget of 30 days is 43.2 minutes, and each outage has had one to eight of them.
            left = {topology: prometheus.read("Latency budget", topology=topology) for topology in cases}
            assert left.pop(sound) == 1
            assert all(1 - 8 / 43.2 < share < 1 - 1 / 43.2 for share in left.values()), left
            problem = (stalled, "Late or waiting records")
            eventually(lambda: problem in prometheus.rows("What is wrong", topology=stalled))

            registry.register(stalled, 2, 2, hermes.SCHEMA)
            registry.outage = None
            await_equal(lambda: read("metamirror:latency_misses:ratio")[stalled], 0, 300)
