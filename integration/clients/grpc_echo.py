"""A two-way gRPC stream, in which each message waits for the answer to the one before."""

import os
import queue
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc


class Echo(grpc.GenericRpcHandler):
    def service(self, _):
        return grpc.stream_stream_rpc_method_handler(self.chat)

    def chat(self, messages, context):
        for count, message in enumerate(messages, 1):
            yield message.upper()
        context.set_trailing_metadata([("summary", f"{count} messages")])


if sys.argv[1] == "serve":
    server = grpc.server(ThreadPoolExecutor(), [Echo()])
    identity = open("origin.key", "rb").read(), open("origin.pem", "rb").read()
    server.add_secure_port(f"0.0.0.0:{os.environ['PORT']}", grpc.ssl_server_credentials([identity]))
    server.start()
    server.wait_for_termination()
else:
    host, port, method = sys.argv[1:]
    outgoing = queue.Queue()
    with grpc.secure_channel(f"{host}:{port}", grpc.ssl_channel_credentials()) as channel:
        call = channel.stream_stream(method)(iter(outgoing.get, None))
        for message in b"one", b"two":
            outgoing.put(message)
            print(next(call).decode())
        outgoing.put(None)
        print(dict(call.trailing_metadata())["summary"])
