"""Saves what a broker holds as a folder of tests/released, and puts such a folder on a broker."""

import base64
import itertools
import json
import shutil

from confluent_kafka.admin import ConfigResource, ConfigSource

from . import eventually, wire
from .kafka import Record, send


def to_bytes(field):
    if isinstance(field, dict):
        return base64.b64decode(field["base64"])
    return None if field is None else field.encode()


def to_field(data):
    try:
        return None if data is None else data.decode()
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(data).decode()}


def to_line(topic, record):
    place = {"topic": topic, "partition": record.partition, "offset": record.offset}
    content = {"timestamp": record.timestamp, "key": to_field(record.key), "value": to_field(record.value)}
    headers = [[name, to_field(value)] for name, value in record.headers]
    return json.dumps(place | content | {"headers": headers}, separators=(",", ":")) + "\n"


def from_line(line):
    stored = json.loads(line)
    headers = [(name, to_bytes(value)) for name, value in stored["headers"]]
    place = (stored["partition"], stored["timestamp"], stored["offset"])
    return Record(to_bytes(stored["value"]), to_bytes(stored["key"]), headers, *place)


def save(kafka, topics, groups, folder):
    """Writes a record file for each topic, and the rest to cluster.json."""
    cluster = {"topics": {}, "groups": {group: wire.offsets(kafka.address, group) for group in groups}}
    for topic in topics:
        [described] = kafka.admin.describe_configs([ConfigResource("topic", topic)]).values()
        config = {
            key: entry.value
            for key, entry in sorted(described.result(60).items())
            if ConfigSource(entry.source) == ConfigSource.DYNAMIC_TOPIC_CONFIG
        }
        cluster["topics"][topic] = {"id": kafka.topic_id(topic), "ends": kafka.ends(topic), "config": config}
        (folder / f"{topic}.jsonl").write_text("".join(to_line(topic, r) for r in kafka.read(topic)))
    (folder / "cluster.json").write_text(json.dumps(cluster, indent=2) + "\n")


def restore(kafka, stored, folder):
    """Copies `stored` to `folder`, with the ids that Kafka gives the topics now, and loads that copy.

    Returns the copy's topology.
    """
    shutil.copytree(stored, folder)
    ids = {}
    for topic, facts in json.loads((folder / "cluster.json").read_text())["topics"].items():
        kafka.create(topic, len(facts["ends"]), facts["config"])
        ids[facts["id"]] = kafka.topic_id(topic)
    for path in folder.iterdir():
        text = path.read_text()
        for old, new in ids.items():
            text = text.replace(old, new)
        path.write_text(text)
    point_at(kafka, folder)

    cluster = json.loads((folder / "cluster.json").read_text())
    for topic, facts in cluster["topics"].items():
        records = list(map(from_line, (folder / f"{topic}.jsonl").read_text().splitlines()))
        for number, end in enumerate(facts["ends"]):
            write_log(kafka, topic, [record for record in records if record.partition == number], end)
        assert kafka.ends(topic) == facts["ends"], topic
    for group, offsets in cluster["groups"].items():
        for offset in offsets:
            wire.commit(kafka.address, group, **offset)
        assert wire.offsets(kafka.address, group) == offsets
    return folder / "topology.yaml"


def point_at(kafka, folder):
    """The topologies take the brokers from this file, whose content is no part of their hashes."""
    (folder / "client.properties").write_text(f"bootstrap.servers={kafka.address}\n")


def write_log(kafka, topic, records, end):
    """Gives each record its stored offset. An offset without a record is a transaction's marker."""
    # One record for each batch, since a topic may have a small limit.
    if len(records) == end:
        return kafka.produce(topic, records, batch_num_messages=1)
    producer = kafka.producer(transactional_id=f"restore-{topic}", batch_num_messages=1)
    producer.init_transactions(60)
    for _, run in itertools.groupby(enumerate(records), lambda pair: pair[1].offset - pair[0]):
        producer.begin_transaction()
        for _, record in run:
            send(producer, topic, record)
        producer.commit_transaction(60)
    eventually(lambda: kafka.ends(topic)[records[0].partition] == end)
