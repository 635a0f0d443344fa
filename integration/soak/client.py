"""For each line of input, misbehaves for that many seconds, hangs up, and prints its count of connections."""

import base64
import os
import random
import socket
import ssl
import struct
import sys
import time
from urllib.parse import urlsplit

PAUSE = 0.05
BAD_PORT = int(sys.argv[1])
PROXY = urlsplit(os.environ["http_proxy"])
USER, PASSWORD = (PROXY.username or "u").encode(), (PROXY.password or "p").encode()
LOGIN = f"Proxy-Authorization: Basic {base64.b64encode(USER + b':' + PASSWORD).decode()}\r\n"
TLS = ssl.create_default_context()
random.seed(1)
stalled, connections = [], 0


def dial(host=PROXY.hostname, port=PROXY.port):
    global connections
    connections += 1
    return socket.create_connection((host, port), timeout=60)


def counted(data):
    return bytes([len(data)]) + data


def by_connect(host, port):
    stream = dial()
    stream.sendall(f"CONNECT {host}:{port} HTTP/1.1\r\n{LOGIN}\r\n".encode())
    if b" 200 " not in stream.recv(4096):
        raise PermissionError(host)
    return stream


def by_socks(host, port):
    stream = dial()
    request = b"\5\1\0\3" + counted(host.encode()) + port.to_bytes(2, "big")
    stream.sendall(b"\5\1\2\1" + counted(USER) + counted(PASSWORD) + request)
    if stream.makefile("rb").read(14)[5] != 0:
        raise PermissionError(host)
    return stream


def tunnel(host, port):
    return random.choice([by_connect, by_socks, dial])(host, port)


def request(host, port, path):
    """Sends a GET by any lane, and gives its connection."""
    name = f"{host}:{port}"
    if port != 443 and random.random() < 0.3:
        stream, path, login = dial(), f"http://{name}{path}", LOGIN
    else:
        stream, login = tunnel(host, port), ""
    if port == 443:
        stream = TLS.wrap_socket(stream, server_hostname=host)
    stream.sendall(f"GET {path} HTTP/1.1\r\nHost: {name}\r\n{login}\r\n".encode())
    return stream


def any_host():
    """The first is tunnelled, and the second inspected."""
    return random.choice(["allowed.test", "api.test"])


def good_request():
    stream = request(any_host(), random.choice([80, 443]), "/small")
    assert b" 200 " in stream.recv(4096)
    return stream


def refused_request():
    try:
        stream = request(f"n{connections}.other.test", 80, "/small")
    except (PermissionError, socket.gaierror):
        return dial()
    assert b" 403 " in stream.recv(4096)
    return stream


def bad_server():
    return request(any_host(), BAD_PORT, random.choice(["/stall", "/flood", "/half", "/reset", "/junk"]))


def closed_port():
    return request(any_host(), 9, "/")


def junk():
    stream = random.choice([dial, lambda: tunnel(any_host(), 443), good_request])()
    start = random.choice([b"", b"\5", b"\x16\3\1", b"GET /", b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", b"CONNECT "])
    stream.sendall(start + random.randbytes(random.choice([0, 5, 300, 70_000])))
    return stream


def hang_up(stream):
    """Ends it cleanly or with a reset."""
    stream.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", random.randrange(2), 0))
    # The kernel forgets a closed socket after this second, and not after a minute.
    stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_LINGER2, 1)
    stream.close()


def one_connection():
    action = random.choice([good_request, refused_request, bad_server, bad_server, closed_port, junk, junk])
    try:
        stream = action()
    except OSError as error:
        if action in (good_request, refused_request) or isinstance(error, TimeoutError):
            raise
        return
    # Most end a moment later, and some outlast the proxy's patience.
    stalled.append((time.monotonic() + random.choices([0, 0.2, 40], [60, 37, 3])[0], stream))


for line in sys.stdin:
    end = time.monotonic() + float(line)
    while stalled or time.monotonic() < end:
        if time.monotonic() < end:
            one_connection()
        for entry in [entry for entry in stalled if min(entry[0], end) <= time.monotonic()]:
            stalled.remove(entry)
            hang_up(entry[1])
        time.sleep(PAUSE)
    print(connections, flush=True)
