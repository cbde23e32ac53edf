"""`hf://`, through huggingface_hub's own file system and a stand-in for the Hub on loopback."""

import json
import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

pytest.importorskip("huggingface_hub")
pytestmark = pytest.mark.training

TABLE = b"step,loss\n1,0.5\n2,0.4\n"
COMMIT = {"id": "b" * 40, "title": "Add", "date": "2026-03-01T10:00:00.000Z"}


class Hub(BaseHTTPRequestHandler):
    """Like the real one, it gives a file's date only when it is asked to."""

    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        entry = {"type": "file", "path": "metrics.csv", "size": len(TABLE), "oid": "a" * 40}
        entry |= {"lastCommit": COMMIT} if "expand=true" in self.path.lower() else {}
        is_a_listing = re.search("/tree/|paths-info", self.path)
        status, body = 200, json.dumps([entry] if is_a_listing else {"id": "lab/model", "sha": COMMIT["id"]}).encode()
        if "/resolve/" in self.path:
            first, last = map(int, re.findall(r"\d+", self.headers.get("Range", "0-999")))
            status, body = 206, TABLE[first : last + 1]
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET


def test_a_run_has_the_date_of_its_commit(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        variables = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        variables |= {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path)}
        variables |= {"HF_TOKEN": "dummy", "HF_HUB_DISABLE_XET": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
        script = "import bridge; print(bridge.read('hf://lab/model')[0].ended)"
        ended = subprocess.check_output([sys.executable, "-c", script], env=variables)
        server.shutdown()
    assert float(ended) == 1772359200
