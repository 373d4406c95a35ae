"""A real Apicurio Registry, through its Confluent-compatible API."""

import json
import urllib.request

from . import ROOT, eventually, free_port
from .product import LOOPBACK


class Apicurio:
    def __init__(self, product):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}/apis/ccompat/v6"
        self.server = product.start(port, binary=ROOT / "scripts/apicurio")

    def await_ready(self):
        eventually(lambda: "Listening on" in self.server.log or self.server.child.poll(), timeout=400)
        assert self.server.child.poll() is None, self.server.log
        return self

    def call(self, path, body=None, method=None):
        data, kind = body and json.dumps(body).encode(), "application/vnd.schemaregistry.v1+json"
        request = urllib.request.Request(f"{self.url}/{path}", data, {"Content-Type": kind}, method=method)
        return json.load(LOOPBACK.open(request, timeout=60))

    def register(self, subject, schema, **more):
        """Returns its id as four bytes."""
        text = schema if isinstance(schema, str) else json.dumps(schema)
        return self.call(f"subjects/{subject}/versions", {"schema": text} | more)["id"].to_bytes(4, "big")
