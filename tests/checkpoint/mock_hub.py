"""A hub on 127.0.0.1 that answers as the real one does, and fails on request."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

COMMIT = "1234567890" * 4


def etag_of(name, body):
    if name.endswith(".safetensors"):
        return hashlib.sha256(body).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(body) + body).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, headers=None, body=b""):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def do_GET(self):
        hub = self.server
        if self.path.startswith("/api/"):
            return self.send_listing()
        model, _, rest = self.path[1:].partition("/resolve/")
        revision, _, name = map(unquote, rest.partition("/"))
        hub.requests.append((self.command, name, self.headers))
        if answer := next(hub.answers.get(name, iter([])), None):
            self.reply(*answer() if callable(answer) else answer)
        elif model in hub.renamed:
            self.reply(307, {"Location": f"/{hub.renamed[model]}/resolve/{rest}"})
        elif model != hub.model or hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            self.reply(*hub.refusal)
        elif revision not in hub.revisions:
            self.reply(404, {} if hub.bare else {"X-Error-Code": "RevisionNotFound"})
        elif name not in hub.files:
            self.reply(404, {} if hub.bare else {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": COMMIT})
        else:
            self.send_file(name, hub.files[name])

    do_HEAD = do_GET

    def send_listing(self):
        hub = self.server
        hub.requests.append(("LIST", "", self.headers))
        listing = {"sha": COMMIT, "siblings": [{"rfilename": name} for name in hub.files]}
        self.reply(200, body=json.dumps(listing).encode()) if hub.lists else self.reply(404)

    def send_file(self, name, body):
        hub = self.server
        etag = f'"{etag_of(name, body)}"'
        if hub.store and name.endswith(".safetensors"):
            linked = {"X-Repo-Commit": COMMIT, "X-Linked-Etag": etag, "X-Linked-Size": len(body)}
            return self.reply(302, linked | {"Location": hub.store.url + self.path})

        status, headers = 200, {"X-Repo-Commit": COMMIT, "ETag": etag} | hub.headers
        if self.headers["Range"] and hub.ranges:
            first = int(self.headers["Range"].removeprefix("bytes=").rstrip("-"))
            headers["Content-Range"] = f"bytes {first}-{len(body) - 1}/{len(body)}"
            status, body = 206, body[first:]
        fault = next(hub.faults, None) if (self.command, name) == ("GET", "model.safetensors") else None
        if isinstance(fault, int):
            return self.reply(fault, body=b"trouble")
        if fault in ("cut", "stall"):
            headers["Content-Length"] = len(body)
        if callable(fault):
            self.reply(status, {"Content-Length": len(body)} | headers, body[:40])
            fault()
            return self.wfile.write(body[40:])
        damaged = {"short": b"", "long": body + b"more", "zeros": body[:-8] + bytes(8)}
        self.reply(status, headers, body[:40] if fault in ("cut", "stall", "closed") else damaged.get(fault, body))
        if fault == "stall":
            self.rfile.read()  # until the client hangs up


class MockHub(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, files, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.model = "owner/model"
        self.files = files
        self.requests = []
        self.revisions = {"main", "refs/pr/1", COMMIT}
        self.renamed = {"model": "owner/model"}
        self.token = None
        self.refusal = (401, {"X-Error-Code": "RepoNotFound"})
        self.bare = False  # a mirror, whose 404 has no headers
        self.lists = True  # a model's files
        self.answers = {}  # by a file's name: replies that come before the right one
        self.store = None  # another MockHub, to which weights are redirected
        self.headers = {}  # replace those of a file
        self.ranges = True
        self.faults = iter([])  # what goes wrong with each download of the weights
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def downloads(self):
        return sorted(name for method, name, _ in self.requests if method == "GET")
