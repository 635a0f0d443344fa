"""A server that misbehaves in the way that the request's path names."""

import os
import socket
import struct
import threading


def serve(client):
    with client:
        try:
            request = client.recv(4096)
            if b"/stall" in request:
                while client.recv(4096):
                    pass
            elif b"/flood" in request:
                client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                while True:
                    client.sendall(bytes(65536))
            elif b"/half" in request:
                client.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\nhalf")
            elif b"/reset" in request:
                client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            else:
                client.sendall(os.urandom(300))
        except OSError:
            pass


listener = socket.create_server(("", int(os.environ["PORT"])))
while True:
    threading.Thread(target=serve, args=[listener.accept()[0]]).start()
