"""A test host for what nginx cannot show: streams, trailers, `Expect`, and git behind a password."""

import base64
import hashlib
import http.server
import os
import ssl
import subprocess
import sys
import threading
import time

GIT_LOGIN = "Basic " + base64.b64encode(b"robot:real-secret-value").decode()
first_event_seen = threading.Event()


class Origin(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def handle_expect_100(self):
        if self.path == "/too-large":
            self.send_error(413)
            return False
        return super().handle_expect_100()

    def do_GET(self):
        if self.path == "/events":
            self.start_chunks()
            self.chunk(b"data: first\n\n")
            self.chunk(b"data: second\n\n" if first_event_seen.wait(20) else b"data: held up\n\n")
            self.wfile.write(b"0\r\n\r\n")
        elif self.path == "/seen":
            first_event_seen.set()
            self.reply(200, b"")
        elif self.path == "/trailers":
            self.start_chunks(Trailer="X-Sum")
            self.chunk(b"body\n")
            self.wfile.write(b"0\r\nX-Sum: 42\r\n\r\n")
        elif self.path == "/cut-off":
            self.start_chunks()
            self.chunk(b"half")
            self.close_connection = True
        elif self.path == "/until-close":
            self.head(200, {"Connection": "close"})
            self.wfile.write(b"all of it")
        elif self.path == "/then-close":
            self.reply(200, b"closing\n")
            self.close_connection = True
        elif self.path.startswith("/after/"):
            time.sleep(float(self.path.removeprefix("/after/")))
            self.reply(200, b"worth the wait\n")
        else:
            self.git()

    def do_POST(self):
        if self.path == "/sha256":
            self.reply(200, hashlib.sha256(self.body()).hexdigest().encode())
        else:
            self.git()

    def git(self):
        body = self.body()
        if self.headers["Authorization"] != GIT_LOGIN:
            return self.reply(401, b"", {"WWW-Authenticate": 'Basic realm="git"'})
        path, _, query = self.path.partition("?")
        cgi = {
            "GIT_PROJECT_ROOT": "www",
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "robot",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers["Content-Type"] or "",
            "HTTP_CONTENT_ENCODING": self.headers["Content-Encoding"] or "",
        }
        output = subprocess.check_output(["git", "http-backend"], input=body, env=os.environ | cgi)
        head, _, content = output.partition(b"\r\n\r\n")
        self.reply(200, content, dict(line.split(": ", 1) for line in head.decode().split("\r\n")))

    def body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def head(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def reply(self, status, body, headers=None):
        self.head(status, {"Content-Length": len(body), **(headers or {})})
        self.wfile.write(body)

    def start_chunks(self, **headers):
        self.head(200, {"Transfer-Encoding": "chunked", **headers})

    def chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))


class Server(http.server.ThreadingHTTPServer):
    def server_bind(self):
        # The default looks the address's name up.
        self.socket.bind(self.server_address)


server = Server(("0.0.0.0", int(os.environ["PORT"])), Origin)
if sys.argv[1] == "https":
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("origin.pem", "origin.key")
    server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
server.serve_forever()
