"""Sends each case of cases.json down the lane named by the argument, and prints what came back."""

import json
import re
import socket
import ssl
import sys

PROXY = ("127.0.0.1", 61080)
lane = sys.argv[1]
context = ssl.create_default_context()
context.check_hostname = False


def open_tunnel(host, port):
    if lane == "direct":
        return socket.create_connection((host.strip("[]"), port), timeout=20)
    stream = socket.create_connection(PROXY, timeout=20)
    if lane == "connect":
        stream.sendall(f"CONNECT {host}:{port} HTTP/1.1\r\n\r\n".encode())
        opened = b" 200 " in stream.recv(4096).split(b"\r\n")[0]
    else:
        name = host.encode()
        stream.sendall(b"\5\1\0\5\1\0\3" + bytes([len(name)]) + name + port.to_bytes(2, "big"))
        opened = stream.makefile("rb").read(12)[3] == 0
    if not opened:
        raise ConnectionError("the proxy said no")
    return stream


def attempt(host, port, server_name, requests):
    if lane == "http":
        stream = socket.create_connection(PROXY, timeout=20)
        origin = f"{'https' if server_name else 'http'}://{host}:{port}"
        requests = re.sub(r"(?m)^([A-Z]+) /", rf"\1 {origin}/", requests)
    else:
        stream = open_tunnel(host, port)
        if server_name:
            stream = context.wrap_socket(stream, server_hostname=server_name)
    stream.sendall(requests.encode())
    return stream.makefile("rb").read().decode()


results = []
for case in json.load(open("cases.json")):
    try:
        results.append(attempt(*case))
    except TimeoutError:
        raise
    except OSError as error:
        results.append(f"failed: {error}")
print(json.dumps(results))
