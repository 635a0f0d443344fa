import asyncio
import tempfile


async def shout(reader, writer):
    writer.write((await reader.readline()).upper())
    writer.close()


async def say(word, connection):
    reader, writer = await connection
    writer.write(f"{word}\n".encode())
    print((await reader.read()).decode(), end="", flush=True)


async def main():
    path = f"{tempfile.mkdtemp()}/socket"
    await asyncio.start_unix_server(shout, path)
    await say("unix", asyncio.open_unix_connection(path))
    server = await asyncio.start_server(shout, "127.0.0.1", 0)
    await say("tcp", asyncio.open_connection("localhost", server.sockets[0].getsockname()[1]))
    await (await asyncio.create_subprocess_exec("echo", "child")).wait()
    await asyncio.to_thread(print, "thread")


asyncio.run(main())
