"""What the pods call: HTTP on the node's port 8080, and HTTPS on 8443."""

import functools
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cluster import NODE_ADDRESS, make_certificate
from machine import STATE

HTTP, HTTPS = f"http://{NODE_ADDRESS}:8080", f"https://{NODE_ADDRESS}:8443"
CERTIFICATE, KEY = STATE / "upstream.crt", STATE / "upstream.key"

# A config that denies `/forbidden`.
RULE = {"name": "forbidden", "deny": 'http.path == "/forbidden"'}
FORBIDDING = {
    "plugins": ["mcp", "a2a", "inference", {"name": "policy", "mode": "enforce", "config": {"rules": [RULE]}}]
}

# The path of each request that has arrived.
paths = []
# `/stream` goes on until this is set.
end_stream = threading.Event()


@functools.cache
def start():
    """Does nothing a second time."""
    if not CERTIFICATE.exists():
        make_certificate(CERTIFICATE, KEY, f"subjectAltName=IP:{NODE_ADDRESS}")
    plain, secure = (ThreadingHTTPServer((NODE_ADDRESS, port), Handler) for port in [8080, 8443])
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(CERTIFICATE, KEY)
    secure.socket = context.wrap_socket(secure.socket, server_side=True, do_handshake_on_connect=False)
    for server in [plain, secure]:
        threading.Thread(target=server.serve_forever, daemon=True).start()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        paths.append(self.path)
        self.send_response(200)
        if self.path != "/stream":
            self.send_header("Content-Length", "0")
            self.end_headers()
            return
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        while not end_stream.wait(2):
            self.wfile.write(b"data: more\n\n")
        self.wfile.write(b"data: end\n\n")

    def log_message(self, *_):
        pass
