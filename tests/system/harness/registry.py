"""A small server that follows the Schema Registry API, in three makers' dialects."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

# What each answers for an id that does not exist, and to a caller that is not authorized.
DIALECTS = {"confluent": (40403, 40301), "redpanda": (403, 403), "karapace": (40403, 40401)}


def context_of(subject):
    return subject.split(":")[1] if subject.startswith(":.") else "."


class Registry:
    def __init__(self, authorization=None, tls=None):
        self.entries, self.requests = [], []
        self.outage = None  # an HTTP status that every request gets
        self.dialect, self.is_forbidden = "confluent", False
        self.retry_after, self.listing_limit = None, None
        self.authorization, self.headers = authorization, {}
        # Without a mode of its own, it has no such routes.
        self.mode, self.modes, self.levels = None, {}, {}
        self.server = Server(("127.0.0.1", 0), Handler)
        self.server.registry = self
        if tls:
            self.server.socket = tls.wrap_socket(self.server.socket, server_side=True)
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, args=(0.05,), daemon=True).start()

    def register(self, subject, version, id, schema, **more):
        text = schema if isinstance(schema, str) else json.dumps(schema)
        self.entries.append({"subject": subject, "version": version, "id": id, "schema": text} | more)

    def answer(self, path, query):
        unknown_id, forbidden = DIALECTS[self.dialect]
        if self.is_forbidden:
            return forbidden
        visible = [entry for entry in self.entries if "deleted" in query or not entry.get("deleted")]
        match path:
            case ["subjects"]:
                offset = int(query.get("offset", [0])[0])
                return sorted({entry["subject"] for entry in visible})[offset:][: self.listing_limit]
            case ["schemas", "ids", id]:
                context = context_of(query.get("subject", [""])[0])
                found = [e for e in self.entries if (str(e["id"]), context_of(e["subject"])) == (id, context)]
                keys = ("schema", "references", "schemaType")
                return {k: v for k, v in found[0].items() if k in keys} if found else unknown_id
            case ["schemas", "ids", id, "versions"]:
                found = [e for e in self.entries if str(e["id"]) == id]
                return [{key: e[key] for key in ("subject", "version")} for e in found] or unknown_id
            case ["mode"] if self.mode:
                return {"mode": self.mode}
            case ["mode", subject] if self.mode:
                return {"mode": self.modes[subject]} if subject in self.modes else 40409
            case ["config", subject]:
                return {"compatibilityLevel": self.levels[subject]} if subject in self.levels else 40408
            case ["schemas", "guids", guid]:
                found = [entry for entry in self.entries if entry.get("guid") == guid]
                return {"schema": found[0]["schema"]} if found else 40403
            case ["schemas", "guids", guid, "ids"]:
                return [{"context": ".", "id": e["id"]} for e in self.entries if e.get("guid") == guid]
            case ["subjects", subject, "versions"]:
                return [e["version"] for e in visible if e["subject"] == subject][
                    : self.listing_limit
                ] or 40401
            case ["subjects", subject, "versions", version]:
                found = [e for e in visible if (e["subject"], str(e["version"])) == (subject, version)]
                return found[0] if found else 40402
        return 404

    def change(self, method, path, body):
        match method, path:
            case "POST", ["subjects", subject]:
                keys = ("schema", "references", "schemaType")
                own = [e for e in self.entries if e["subject"] == subject]
                return next((e for e in own if all(e.get(key) == body.get(key) for key in keys)), 40403)
            case "POST", ["subjects", subject, "versions"]:
                if ("id" in body) != (self.modes.get(subject) == "IMPORT"):
                    return 42205
                version = 1 + sum(e["subject"] == subject for e in self.entries)
                id = 1 + max((e["id"] for e in self.entries), default=0)
                self.entries.append({"subject": subject, "version": version, "id": id} | body)
                return {"id": self.entries[-1]["id"]}
            case "PUT", ["config", subject]:
                self.levels[subject] = body["compatibility"]
                return body
            case "PUT", ["mode", subject] if self.mode:
                self.modes[subject] = body["mode"]
                return body
            case "DELETE", ["mode", subject]:
                return {"mode": self.modes.pop(subject)}
        return 404

    def close(self):
        self.server.shutdown()
        self.server.server_close()


class Server(ThreadingHTTPServer):
    # Past the default of 5, each concurrent connection would wait a second for its SYN to be sent again.
    request_queue_size = 128


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        registry, url = self.server.registry, urlsplit(self.path)
        registry.requests.append(self.path)
        path = [unquote(step) for step in url.path.strip("/").split("/")]
        wanted = registry.headers | {"Authorization": registry.authorization}
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
        if any(self.headers[name] != value for name, value in wanted.items()):
            answer = 401
        elif self.command == "GET":
            answer = registry.outage or registry.answer(path, parse_qs(url.query))
        else:
            answer = registry.outage or registry.change(self.command, path, body)
        is_error = isinstance(answer, int)
        body = json.dumps({"error_code": answer, "message": "no"} if is_error else answer).encode()
        self.send_response(int(str(answer)[:3]) if is_error else 200)
        self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
        if is_error and registry.retry_after:
            self.send_header("Retry-After", registry.retry_after)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_PUT = do_DELETE = do_GET

    def log_message(self, *_):
        pass
