"""The status page that the binary serves: the questions that an operator brings to it."""

import base64
import re
import shlex

import pytest
import yaml
from selenium.webdriver import Keys

from harness import eventually, hermes
from harness.browser import NARROW, PHONE, browser
from harness.firefox import firefox
from harness.kafka import OwnKafka, Record, send

MARKUP = '<img id="planted" src="x" onerror="alert(1)"></title><b id="planted">&amp;'
DEMO_TOPICS = ["shop.orders", "shop.payments_avro", "shop.reviews"]


@pytest.fixture
def open_page():
    with browser() as open_page:
        yield open_page


@pytest.fixture
def demo(product):
    demo = product.start("demo", "--listen", "127.0.0.1:0").await_ready()
    eventually(lambda: demo.metric("records_total", outcome="dead_letter", topic="shop.orders") > 3)
    return demo


def test_the_demo_explains_itself_and_fills_every_section(demo, open_page):
    page = open_page(demo)
    page.await_verdict("Ready")
    eventually(lambda: page.stages() == {"caught up": 3})
    assert "from its body into Kafka headers" in page.text("#purpose")
    before, after = page.texts("#example pre")
    assert '"metadata"' in before and "header" not in before
    assert '"metadata"' not in after and "header   id: " in after

    assert sorted(page.column("topics", "Topic")) == DEMO_TOPICS
    eventually(lambda: len(page.rows("partitions")) == 9 and len(page.rows("ids")) == 3)
    assert [row["Headers"] for row in page.rows("ids") if row["Topic"] == "shop.reviews"] == ["100%"]
    assert {"malformed_envelope", "bad_metadata"} & set(page.column("letters", "Reason"))
    for line in ("#throughput .line.mirrored", "#latency .line.live_p99"):
        eventually(lambda line=line: "L" in page.tab.get_attribute(line, "d"))
    assert not re.search("NaN|undefined|null", page.text("body"))
    # It has no topology file for a command to name.
    assert page.texts(".command") == [] and page.text("#next") == ""
    assert page.barriers() == []


def test_firefox_shows_the_page_and_its_controls_work(kafka, product, name):
    kafka.create_all(topics := [f"{name}.orders", f"{name}.reviews"])
    kafka.produce(topics[0], [*hermes.orders(10), hermes.broken_order(10)])
    mirror = product.run(product.topology(kafka.address, [{"from": topics}]))
    with firefox() as driver:

        def find(selector):
            return driver.find_element("css selector", selector)

        def texts(selector):
            script = "return [...document.querySelectorAll(arguments[0])].map(one => one.innerText)"
            return driver.execute_script(script, selector)

        driver.set_window_size(900, 900)
        driver.get(mirror.url)
        eventually(
            lambda: texts("#verdict") == ["Ready"] and texts("#letters .word") == ["malformed_envelope"]
        )
        eventually(lambda: "L" in find("#throughput .line.mirrored").get_attribute("d"))
        eventually(lambda: sorted(texts("#topics tbody th b")) == topics)
        assert not re.search("NaN|undefined|null", find("body").text)
        assert driver.execute_script("return document.documentElement.scrollWidth <= innerWidth")

        command = find("#letters .command").text
        find("#letters button.copy").click()
        eventually(lambda: texts("#copied") == ["Copied"])
        find("#filter").send_keys(Keys.CONTROL, "v")
        assert find("#filter").get_property("value") == command
        find("#filter").clear()
        find("#filter").send_keys("reviews")
        assert texts("#topics tbody th b") == topics[1:]
        mirror.kill()
        eventually(lambda: texts("#verdict") == ["Not answering"])


def test_the_filter_and_the_order_survive_a_reload(demo, open_page):
    page = open_page(demo)
    eventually(lambda: len(page.rows("topics")) == 3 and len(page.rows("ids")) == 3)
    top = page.tab.locator("#filter").bounding_box()["y"]
    assert all(table.bounding_box()["y"] > top for table in page.tab.locator("table").all())

    for _ in range(2):
        page.tab.locator("#topics").get_by_role("button", name="Topic").press("Enter")
    assert page.column("topics", "Topic") == DEMO_TOPICS[::-1]
    for wanted, topics in [("ORDERS.mirror", ["shop.orders"]), ("s.dlq", ["shop.reviews", "shop.orders"])]:
        page.tab.fill("#filter", wanted)
        assert page.column("topics", "Topic") == topics
    page.tab.reload()
    eventually(lambda: page.column("topics", "Topic") == topics)
    assert page.tab.input_value("#filter") == wanted
    assert {row["Partition"].split()[0] for row in page.rows("partitions")} == set(topics)
    assert set(page.column("ids", "Topic")) == set(topics)


def test_a_phone_and_a_keyboard_reach_everything(demo, open_page):
    page = open_page(demo, PHONE)
    plot = page.tab.locator("#throughput")
    eventually(lambda: int(plot.get_attribute("aria-valuemax")) >= 3 and page.rows("topics"))
    page.tab.tap("#freeze")
    too_wide = "all => all.filter(one => one.getBoundingClientRect().right > 320).map(one => one.outerHTML)"
    assert page.tab.locator("body *").evaluate_all(too_wide) == []
    assert page.tab.evaluate("document.documentElement.scrollWidth") == 320
    for target in page.tab.locator("a, button, input").all():
        box = target.bounding_box()
        assert min(box["width"], box["height"]) >= 44, target.inner_text()

    last = int(plot.get_attribute("aria-valuemax"))
    plot.tap(position={"x": 10, "y": 80})
    assert plot.get_attribute("aria-valuenow") == "0" and plot.locator(".cursor").count() == 1
    for key, index in [("ArrowRight", 1), ("End", last), ("ArrowLeft", last - 1), ("Home", 0)]:
        plot.press(key)
        assert plot.get_attribute("aria-valuenow") == str(index)
    assert re.match(r"\d\d:\d\d:\d\d: Mirrored [\d,.]+/s", plot.get_attribute("aria-valuetext"))


@pytest.mark.parametrize("is_frozen_first", [False, True])
def test_the_alarm_stays_in_sight_in_a_frozen_view(demo, open_page, is_frozen_first):
    page = open_page(demo)
    if is_frozen_first:
        page.tab.click("#freeze")
        assert "frozen" in page.text("#health")
    demo.kill()
    page.await_verdict("Not answering")
    if not is_frozen_first:
        page.tab.click("#freeze")
    page.tab.locator("#ids").scroll_into_view_if_needed()
    assert page.tab.evaluate("scrollY") > 0
    assert page.text("#verdict") == "Not answering"
    assert 0 <= page.tab.locator("#verdict").bounding_box()["y"] < 100


def test_replicas_agree_on_the_stages_and_shares_follow_the_producers(kafka, product, name, open_page):
    kafka.produce(kafka.create(name, 2), hermes.orders(900, 2))
    kafka.commit(f"{name}-app", name, {0: 1, 1: 1})
    topology = product.topology(kafka.address, [{"from": name}], threads=1)
    first = product.run(topology)
    eventually(lambda: kafka.has_committed_all(name, name))
    page = open_page(first)
    shares = {"Topic": name, "Headers": "0%", "Both": "0%", "Body": "100%", "Sample": "900", "No id": "0"}
    eventually(lambda: page.rows("ids") == [shares])

    second = product.run(topology).await_ready()
    for shown in (page, other := open_page(second)):
        eventually(lambda shown=shown: shown.stages() == {"caught up": 1})
        assert shown.figures("totals") == {
            "Lag": "0",
            "Time left": "none",
            "Groups moved": "0 of 1",
            "Open dead letters": "0",
        }
        assert shown.rows("groups") == [
            {"Group": f"{name}-app", "Reads": "source", "Members": "0", "Lag": "898"}
        ]
        assert f"metamirror offsets {topology}" in shown.text("#next")
    assert "Only the partitions of this process" in other.text("#replica-origin")
    assert yaml.safe_load(second.get("/status.json")[1])["topics"][0]["stage"] == "caught_up"
    second.stop()

    eventually(lambda: page.rows("ids") == [], timeout=120, interval=1)
    in_headers = [Record(hermes.json_payload(n), headers=[("id", hermes.message_id(n))]) for n in range(100)]
    kafka.produce(name, in_headers + [Record(None, b"deleted")] * 50)
    shares |= {"Headers": "100%", "Body": "0%", "Sample": "100", "No id": "50"}
    eventually(lambda: page.rows("ids") == [shares])


def test_the_worst_of_many_topics_comes_first(kafka, product, name, open_page):
    topics = [f"{name}.{number:02}" for number in range(40)]
    kafka.create_all(topics)
    kafka.produce(topics[-1], hermes.orders(60_000))
    page = open_page(product.run(product.topology(kafka.address, [{"from": topics}], rate_limit=200)))

    eventually(lambda: page.stages() == {"copying": 1, "readers moved": 39}, timeout=120)
    worst = eventually(lambda: (row := page.rows("topics")[0])["Time left"] != "not known" and row)
    assert (worst["Topic"], worst["Stage"], worst["Next step"]) == (topics[-1], "copying", "wait")
    assert 0 < int(worst["Lag"].replace(",", "")) < 60_000
    assert page.column("partitions", "Partition")[0] == f"{topics[-1]} [0]"

    page.tab.locator("#topics").get_by_role("button", name="Show all 40").click()
    by_lag = page.tab.locator("#topics").get_by_role("button", name="Lag")
    for position in (0, 39, 0):
        by_lag.click()
        assert page.column("topics", "Topic").index(topics[-1]) == position


def test_dead_letters_are_counted_largest_first_and_raise_a_warning(kafka, product, name, open_page):
    *others, main = topics = [f"{name}.{number:02}" for number in range(26)]
    kafka.create_all(topics)
    mirror = product.run(product.topology(kafka.address, [{"from": topics}])).await_ready()
    page = open_page(mirror)
    kafka.produce(main, map(hermes.broken_order, range(400)))
    page.await_verdict("Dead letters")
    assert main in page.text("#summary")

    for topic in others:
        kafka.produce(topic, [hermes.broken_order(0)])
    eventually(lambda: page.figures("totals")["Open dead letters"] == "425")
    largest = page.rows("letters")[0]
    del largest["To see them"]
    command = shlex.split(page.copy("#letters"))
    assert largest == {"Topic": main, "Reason": "malformed_envelope", "Open": "400", "By this replica": "400"}
    assert f"offset 399 of {main} [0]: " in page.texts("#letters .detail")[0]
    listed = product.call(*command[1:]).stdout
    assert "400" in listed and others[0] not in listed


@pytest.mark.parametrize(("good", "bad", "verdict"), [(3000, 2000, "Dead letters"), (0, 1, "Ready")])
def test_the_banner_weighs_dead_letters_by_their_share(kafka, product, name, open_page, good, bad, verdict):
    topology = product.topology(kafka.address, [{"from": kafka.create(name)}])
    records = [*map(hermes.broken_order, range(bad)), *hermes.orders(good)]
    # Many count although another replica has made them, and a single one does not although it is news.
    kafka.produce(name, records[:-1])
    product.backfill(topology)
    page = open_page(product.run(topology))
    kafka.produce(name, records[-1:])
    eventually(lambda: page.figures("totals")["Open dead letters"] == f"{bad:,}")
    page.await_verdict(verdict)
    assert ("do not reach the mirror" in page.text("#health")) == (verdict != "Ready")


def test_old_dead_letters_are_not_weighed_against_an_emptied_source(kafka, product, name, open_page):
    topology = product.topology(kafka.address, [{"from": kafka.create(name)}])
    kafka.produce(name, [*map(hermes.broken_order, range(5)), *hermes.orders(1000)])
    product.backfill(topology)
    kafka.expire(name, before=1005)
    page = open_page(product.run(topology))
    eventually(lambda: page.figures("totals")["Open dead letters"] == "5")
    page.await_verdict("Ready")


def test_a_deleted_mirror_gets_its_true_remedy(kafka, product, name, open_page):
    kafka.produce(kafka.create(name), hermes.orders(5))
    topology = product.topology(kafka.address, [{"from": name}])
    page = open_page(mirror := product.run(topology), NARROW)
    eventually(lambda: kafka.has_committed_all(name, name))
    kafka.delete(f"{name}.mirror")
    kafka.produce(name, hermes.orders(5, start=5))
    eventually(lambda: "accept_gaps: " in page.text("#problems") and page.text("#verdict") == "Halted")
    assert "resumes by itself" not in page.text("#health")
    eventually(lambda: page.column("topics", "Stage") == ["halted"] and page.stages() == {})
    assert page.barriers() == []

    topology.write_text(topology.read_text() + page.copy("#problems"))
    mirror.stop()
    product.backfill(topology)
    assert hermes.numbers(kafka.read(f"{name}.mirror")) == list(range(10))


def test_a_retired_source_is_done(kafka, product, name, open_page):
    kafka.create_all(topics := [f"{name}.retired", f"{name}.kept"])
    kafka.produce(topics[0], hermes.orders(5))
    topology = product.topology(kafka.address, [{"from": topics}])
    page = open_page(mirror := product.run(topology))
    eventually(lambda: kafka.has_committed_all(name, topics[0]))
    product.call("promote", topology, "--topic", topics[0], "--quiet-for=1s", "--apply")
    eventually(lambda: page.stages().get("retirable") == 1)
    kafka.delete(topics[0])
    eventually(lambda: "done" in page.column("topics", "Next step") and page.text("#problems") == "")
    page.await_verdict("Ready")
    assert mirror.metric("partition_halted") == mirror.metric("topic_unavailable") == 0


def test_the_filter_finds_a_topic_and_its_groups_beside_a_shared_dead_letter_topic(
    kafka, product, name, open_page
):
    kafka.create_all(topics := [f"{name}.orders", f"{name}.reviews"])
    for group, topic in zip(("billing", "search"), topics):
        kafka.produce(topic, hermes.orders(2))
        kafka.commit(f"{name}-{group}", topic, {0: 1})
    streams = [{"from": topics, "dead_letters": f"{name}.orders-mirror.dlq"}]
    page = open_page(product.run(product.topology(kafka.address, streams)), NARROW)
    eventually(lambda: len(page.rows("groups")) == 2 and page.stages() == {"caught up": 2})
    page.tab.fill("#filter", "orders")
    assert page.column("topics", "Topic") == topics[:1]
    assert page.column("groups", "Group") == [f"{name}-billing"]

    step = page.tab.locator("#topics .command").bounding_box()
    assert step["width"] > 400 and step["x"] + step["width"] <= 900
    assert page.copy("#topics").startswith("metamirror offsets ")


def test_a_backfill_of_many_topics_is_a_count_on_a_steady_page(kafka, product, name, open_page):
    kafka.create_all(topics := [f"{name}.{number:03}" for number in range(200)])
    producer, largest = kafka.producer(), topics[66]
    for topic in topics:
        for record in hermes.orders(3000 if topic == largest else 300, padding=900):
            send(producer, topic, record)
    assert producer.flush(120) == 0
    page = open_page(product.run(product.topology(kafka.address, [{"from": topics}], rate_limit=200)))
    eventually(lambda: re.search(r"copying the backlog of \d{3}", page.text("#summary")), timeout=180)
    eventually(lambda: page.column("topics", "Topic")[:1] == [largest])

    eventually(lambda: page.figures("totals")["Time left"] != "not known")
    assert page.text("#next") == "Next step: wait"

    places = set()
    for _ in range(10):
        with page.tab.expect_response("**/status.json"):
            places.add(page.tab.locator("#partitions").bounding_box()["y"])
        assert (page.text("#verdict"), page.text("#problems")) == ("Ready", "")
    assert len(places) == 1


@pytest.mark.xdist_group("secured")
def test_two_clusters_are_both_named(kafka, secured, product, name, open_page):
    streams = [{"from": kafka.create(name), "to": "{topic}"}]
    page = open_page(
        product.run(product.topology(kafka.address, streams, target={"brokers": secured.address}))
    )
    eventually(lambda: f"on {kafka.address}, to {name} on {secured.address}" in page.text("#topics"))


def test_a_latency_is_no_more_exact_than_its_bucket(kafka, product, name, open_page):
    mirror = product.run(product.topology(kafka.address, [{"from": kafka.create(name)}]))
    page = open_page(mirror)

    def latency():
        kafka.produce(name, hermes.orders(10, at=hermes.now() - 70_000))
        return (shown := page.figures("figures")["End to end, p99"]) != "–" and shown

    assert eventually(latency, interval=0.5) == "1 to 5 min"


def test_without_kafka_nothing_is_called_caught_up(tmp_path, product, name, open_page):
    with OwnKafka(tmp_path / "kafka") as kafka:
        kafka.produce(kafka.create(name), hermes.orders(10))
        page = open_page(product.run(product.topology(kafka.address, [{"from": name}])))
        eventually(lambda: page.figures("totals")["Lag"] == page.figures("figures")["Lag"] == "0")
    page.await_verdict("Kafka cannot be reached")
    assert set(page.figures("totals").values()) == {page.figures("figures")["Lag"]} == {"not known"}
    assert [(row["State"], row["Lag"]) for row in page.rows("partitions")] == [("no Kafka", "not known")]
    assert page.stages() == {}


def test_every_problem_is_named(kafka, product, name, open_page):
    missing, cut = [f"{name}.missing-{n}" for n in range(3)], [f"{name}.cut-{n}" for n in range(3)]
    for topic in cut:
        kafka.produce(kafka.create(topic), hermes.orders(5000))
        kafka.commit(name, topic, {0: 2})
        kafka.expire(topic, before=7)
    mirror = product.run(product.topology(kafka.address, [{"from": missing + cut}]))
    page = open_page(mirror)
    named = ", ".join([f"{topic} [0]" for topic in cut] + missing)
    eventually(
        lambda: page.text("#verdict") == "Halted" and ", ".join(page.texts("#problems li li b")) == named
    )
    assert set(page.column("partitions", "Lag")) <= {"4,998", "not known"}
    assert page.figures("totals")["Lag"] == "not known"
    assert page.text("#problems").count("accept_gaps") == 1

    assert page.barriers() == []


def test_each_replica_gives_one_list_for_the_gaps_of_all(kafka, product, name, open_page):
    kafka.produce(kafka.create(name, 4), hermes.orders(40, 4))
    kafka.commit(name, name, dict.fromkeys(range(4), 2))
    for partition in range(4):
        kafka.expire(name, before=7, partition=partition)
    topology = product.topology(kafka.address, [{"from": name}], threads=1)
    replicas = [product.run(topology) for _ in range(2)]
    eventually(lambda: [replica.metric("partition_halted") for replica in replicas] == [2, 2])
    page = open_page(replicas[1])
    eventually(lambda: page.text("#problems").count(f'"{name}') == 4)

    topology.write_text(topology.read_text() + page.copy("#problems"))
    for replica in replicas:
        replica.stop()
    product.backfill(topology)
    assert kafka.ends(f"{name}.mirror") == [3] * 4


def test_a_halt_and_a_name_with_markup_are_shown_as_text(kafka, product, name, open_page):
    kafka.produce(kafka.create(name), hermes.orders(5))
    kafka.commit(f"{name}-{MARKUP}", name, {0: 1})
    topology = product.topology(kafka.address, [{"from": name}], name=name + MARKUP, create_topics=False)
    page = open_page(product.run(topology))
    page.await_verdict("Halted")
    eventually(lambda: page.column("groups", "Group") == [f"{name}-{MARKUP}"])
    assert page.text("#name") == name + MARKUP
    assert page.tab.locator("#planted, img").count() == 0
    assert f"{name}.mirror does not exist" in page.text("#problems")
    [partition] = page.rows("partitions")
    assert partition["State"] == "halted" and partition["Lag"] in ("5", "not known")


def test_an_empty_topology_says_so(kafka, product, name, open_page):
    page = open_page(product.run(product.topology(kafka.address, [{"from_pattern": f"{name}.*"}])))
    eventually(lambda: page.text("#topics") == "No topics yet.")
    assert not re.search("NaN|undefined|null", page.text("body"))


def test_no_payload_and_no_secret_is_shown(kafka, product, registry, name, open_page):
    private, secrets = b"private-4711", ["registry-password-4712", "key-password-4713"]
    good, cut, bad_time = (hermes.order(number) for number in range(3))
    for record in (good, cut, bad_time):
        record.key, record.headers = private, [("h-note", private)]
        record.value = record.value.replace(b'"note":""', b'"note":"%s"' % private)
    cut.value = cut.value[:-5]
    bad_time.headers.append(("ts", private))
    kafka.produce(kafka.create(name), [good, cut, bad_time])
    # The registry refuses the password, which puts its error on the page.
    registry.authorization = "another"
    avro = Record(hermes.string(private), private, [("sv", (1).to_bytes(4, "big"))])
    kafka.produce(kafka.create(f"{name}.payments_avro"), [avro])
    topology = product.topology(
        kafka.address,
        [{"from": [name, f"{name}.payments_avro"]}],
        {"ssl.key.password": secrets[1]},
        schemas={"registry": registry.url.replace("//", f"//reader:{secrets[0]}@")},
    )
    mirror = product.run(topology)
    eventually(lambda: mirror.metric("records_total", topic=name) == 3 and registry.requests)

    page = open_page(mirror)
    eventually(lambda: "Schema registry:" in page.text("#problems") and page.rows("topics"))
    assert sorted(page.column("letters", "Reason")) == ["bad_metadata", "malformed_envelope"]
    status, data = mirror.get("/status.json")
    assert status == 200
    basic = base64.b64encode(f"reader:{secrets[0]}".encode()).decode()
    for hidden in (private.decode(), hermes.message_id(1).decode(), basic, *secrets):
        assert hidden not in page.tab.content() and hidden not in data
