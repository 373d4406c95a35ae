"""Raw record batches and committed offsets, for bytes that no client library will write or show."""

import io
import socket
import struct

from .hermes import long, now, string


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return crc ^ 0xFFFFFFFF


def nullable(data):
    return b"\x01" if data is None else string(data)


def encode_headers(headers):
    return b"".join(string(name) + nullable(value) for name, value in headers)


def request(address, api, version, body):
    host, port = address.split(":")
    message = struct.pack(">hhih", api, version, 1, -1) + body
    with socket.create_connection((host, int(port)), timeout=60) as connection:
        connection.sendall(struct.pack(">i", len(message)) + message)
        answer = connection.makefile("rb")
        return answer.read(struct.unpack(">i", answer.read(4))[0])


def first_partition(topic):
    return struct.pack(">ih", 1, len(topic)) + topic.encode() + struct.pack(">ii", 1, 0)


def produce(address, topic, value, headers, timestamp=None, key=None):
    timestamp = now() if timestamp is None else timestamp
    record = b"\0\0\0" + nullable(key) + nullable(value) + long(len(headers)) + encode_headers(headers)
    checked = struct.pack(">hiqqqhii", 0, 0, timestamp, timestamp, -1, -1, -1, 1) + string(record)
    batch = struct.pack(">qiibI", 0, len(checked) + 9, -1, 2, crc32c(checked)) + checked
    body = (
        struct.pack(">hhi", -1, -1, 30_000) + first_partition(topic) + struct.pack(">i", len(batch)) + batch
    )
    error = request(address, 0, 3, body)[4 + len(first_partition(topic)) :][:2]
    assert error == b"\0\0"


def fetch(address, topic):
    """The broker's whole answer for the topic's first partition."""
    limits = struct.pack(">iiiib", -1, 0, 0, 1 << 20, 0)
    return request(address, 1, 4, limits + first_partition(topic) + struct.pack(">qi", 0, 1 << 20))


def batches(address, topic):
    """The message format and codec of each batch in the topic's first partition, which must be small."""
    answer = fetch(address, topic)
    rest = answer[8 + len(first_partition(topic)) + 2 + 8 + 8 :]
    rest = rest[4 + 16 * max(0, struct.unpack(">i", rest[:4])[0]) + 4 :]
    while rest:
        magic = rest[16]
        yield magic, ("none", "gzip", "snappy", "lz4", "zstd")[rest[22 if magic == 2 else 17] & 7]
        rest = rest[12 + struct.unpack(">i", rest[8:12])[0] :]


def short_string(text):
    return struct.pack(">h", len(text.encode())) + text.encode()


def offsets(address, group):
    """A group's offsets on a single broker. Confluent's client would add stray bytes to their metadata."""
    answer = io.BytesIO(request(address, 9, 5, short_string(group) + struct.pack(">i", -1))[8:])

    def number(size):
        return int.from_bytes(answer.read(size), "big", signed=True)

    def text():
        return answer.read(max(0, number(2))).decode()

    found = []
    for _ in range(number(4)):
        topic = text()
        for _ in range(number(4)):
            place = {"topic": topic, "partition": number(4), "offset": number(8)}
            found.append(place | {"leader_epoch": number(4), "metadata": text()})
            assert number(2) == 0
    assert number(2) == 0
    return sorted(found, key=lambda offset: (offset["topic"], offset["partition"]))


def commit(address, group, topic, partition, offset, leader_epoch, metadata):
    """Commits one of those offsets as it was read."""
    no_member = struct.pack(">i", -1) + short_string("")
    place = struct.pack(">i", 1) + short_string(topic) + struct.pack(">ii", 1, partition)
    position = struct.pack(">qi", offset, leader_epoch) + short_string(metadata)
    assert request(address, 8, 6, short_string(group) + no_member + place + position)[-2:] == b"\0\0"


def set_quota(address, client_id, key, value):
    """Sets a client's quota, or removes it. Confluent's client has no call for that."""
    entity = struct.pack(">ii", 1, 1) + short_string("client-id") + short_string(client_id)
    change = struct.pack(">i", 1) + short_string(key) + struct.pack(">d?", value or 0, value is None)
    assert request(address, 49, 0, entity + change + b"\0")[12:14] == b"\0\0"
