"""A WebSocket over TLS, in which each message waits for the answer to the one before."""

import asyncio
import os
import ssl
import sys

import websockets


async def echo(socket):
    async for message in socket:
        await socket.send(message.upper())


async def serve():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("origin.pem", "origin.key")
    async with websockets.serve(echo, "0.0.0.0", int(os.environ["PORT"]), ssl=context):
        await asyncio.Future()


async def chat(host, port, path):
    async with websockets.connect(f"wss://{host}:{port}{path}") as socket:
        for message in "one", "two":
            await socket.send(message)
            print(await socket.recv())


asyncio.run(serve() if sys.argv[1] == "serve" else chat(*sys.argv[1:]))
