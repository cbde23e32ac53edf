"""A loopback proxy in front of a real `mlflow server`, in whose place a rule may answer."""

import json
import math
import re
import threading
import time
from collections import deque
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import requests


@dataclass
class Request:
    method: str
    path: str
    """From `/api/` on, with the query."""
    headers: dict
    content: bytes

    def __post_init__(self):
        self.endpoint = urlsplit(self.path).path.removeprefix("/api/2.0/").removeprefix("mlflow/")
        self.body = json.loads(self.content) if self.method == "POST" else dict(parse_qsl(urlsplit(self.path).query))


def refusal(status, message="no", **headers):
    return status, headers, json.dumps({"message": message}).encode()


class RateLimit:
    """So many requests in a sliding window."""

    def __init__(self, most, seconds):
        self.most, self.seconds, self.served, self.refused = most, seconds, deque(), 0
        self._lock = threading.Lock()

    def wait(self):
        """0 where a request may be served now."""
        with self._lock:
            now = time.monotonic()
            while self.served and self.served[0] <= now - self.seconds:
                self.served.popleft()
            if len(self.served) < self.most:
                self.served.append(now)
                return 0
            self.refused += 1
            return math.ceil(self.served[0] + self.seconds - now)


class Proxy(ThreadingHTTPServer):
    def __init__(self, server, own_name=""):
        """Of the server's experiments, which all tests share, a search shows only those with `own_name` in theirs."""
        self.own_name = own_name
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream, self.url = server, f"http://127.0.0.1:{self.server_port}"
        self.rule, self.seen = lambda request: None, []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def forward(self, request):
        sent = {"json": request.body} if request.method == "POST" else {"data": request.content}
        reply = requests.request(request.method, self.upstream + request.path, **sent)
        if request.endpoint == "experiments/search" and reply.ok:
            own = [one for one in reply.json().get("experiments", []) if self.own_name in one["name"]]
            return 200, {}, json.dumps({"experiments": own}).encode()
        return reply.status_code, {}, reply.content

    def get(self, endpoint, **query):
        return requests.get(f"{self.upstream}/api/2.0/mlflow/{endpoint}", query).json()

    def bodies(self, endpoint):
        return [request.body for request in self.seen if request.endpoint == endpoint]


class _Handler(BaseHTTPRequestHandler):
    def serve(self):
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, re.sub(r"^.*?(?=/api/)", "", self.path), dict(self.headers), content)
        self.server.seen.append(request)
        status, headers, reply = self.server.rule(request) or self.server.forward(request)
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(reply))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply)

    do_GET = do_POST = do_PUT = serve

    def log_message(self, *_):
        pass
