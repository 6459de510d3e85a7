"""As much of a Confluent schema registry's REST interface as the official serializers and Streamer use."""

import json
import threading
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

from confluent_kafka.schema_registry import SchemaRegistryClient


class StandIn(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.schemas, self.subjects, self.requests = [], {}, []
        self.authorization = None
        """The header that a request must have, if any."""
        self.failure = None
        """The status and body of every answer, if it is failing. A status of 0 drops the connection."""
        self.closed_subjects = set()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def require(self, username, password):
        self.authorization = "Basic " + b64encode(f"{username}:{password}".encode()).decode()

    def client(self):
        return SchemaRegistryClient({"url": self.url})

    def answer(self, path, query, body):
        match path, body:
            case ["schemas", "ids", number], None if 0 < int(number) <= len(self.schemas):
                return 200, self._served(int(number), query)
            case ["subjects", subject, "versions", version], None:
                number = self.subjects[subject][int(version) - 1]
                return 200, self._served(number, query) | self._place(subject, number)
            case ["subjects", subject, "versions"], schema if subject in self.closed_subjects:
                return 409, {"error_code": 409, "message": "Schema being registered is incompatible"}
            case ["subjects", subject, "versions"], schema:
                self.schemas += [schema] * (schema not in self.schemas)
                number, versions = self.schemas.index(schema) + 1, self.subjects.setdefault(subject, [])
                versions += [number] * (number not in versions)
                return 200, {"id": number}
            case ["subjects", subject], schema:
                for number in self.subjects.get(subject, ()):
                    if self.schemas[number - 1] == schema:
                        return 200, schema | self._place(subject, number)
        return 404, {"error_code": 40403, "message": "Schema not found"}

    def _place(self, subject, number):
        return {"id": number, "subject": subject, "version": self.subjects[subject].index(number) + 1}

    def _served(self, number, query):
        """A real registry gives Protobuf as source text unless it is asked for it compiled."""
        schema = self.schemas[number - 1]
        as_text = schema.get("schemaType") == "PROTOBUF" and query.get("format") != ["serialized"]
        return schema | {"schema": 'syntax = "proto3";'} if as_text else schema


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        server.requests.append(self.path)
        if server.failure:
            status, answer = server.failure
        elif server.authorization not in (None, self.headers.get("Authorization")):
            status, answer = 401, {"error_code": 401, "message": "Unauthorized"}
        else:
            status, answer = server.answer(
                list(map(unquote, url.path.split("/")[1:])), parse_qs(url.query), body
            )
        if status:
            self.send_response(status)
            self.end_headers()
            self.wfile.write(answer.encode() if isinstance(answer, str) else json.dumps(answer).encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass
