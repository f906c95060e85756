"""The servers that overhead.py compares ours with. Each has a policy that does nothing, and prints its port."""

import asyncio
import json
import socket
import sys
import time

import numpy as np

from vlaprof.profiler.measure.own_server import listen

ACTIONS = np.zeros((50, 14), np.float32)


def serve_tcp(listener):
    """The floor: a length, the bytes, and the actions back."""
    connection, _ = listener.accept()
    buffer = memoryview(bytearray(2**24))
    while header := connection.recv(4, socket.MSG_WAITALL):
        connection.recv_into(buffer, int.from_bytes(header, "big"), socket.MSG_WAITALL)
        connection.sendall(ACTIONS.data)


def serve_openpi(listener):
    """This has the settings and the framing of openpi's own server, which its client's package does not include."""
    from openpi_client import msgpack_numpy
    from websockets.asyncio.server import serve

    async def handle(connection):
        packer = msgpack_numpy.Packer()
        await connection.send(packer.pack({}))
        async for message in connection:
            started_s = time.monotonic()
            msgpack_numpy.unpackb(message)
            timing = {"infer_ms": (time.monotonic() - started_s) * 1e3}
            await connection.send(packer.pack({"actions": ACTIONS, "server_timing": timing}))

    async def main():
        async with serve(handle, sock=listener, compression=None, max_size=None) as server:
            await server.serve_forever()

    asyncio.run(main())


def serve_openvla(listener):
    """Like OpenVLA's own server, this is FastAPI with json-numpy patched into `json`."""
    import json_numpy
    import uvicorn
    from fastapi import FastAPI, Response

    json_numpy.patch()
    app = FastAPI()

    @app.post("/act")
    def act(payload: dict):
        return Response(json.dumps(ACTIONS), media_type="application/json")

    uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_keep_alive=600)).run([listener])


if __name__ == "__main__":
    listener = listen("127.0.0.1", 0)
    print(listener.getsockname()[1], flush=True)
    servers = {"tcp": serve_tcp, "openpi": serve_openpi, "openvla": serve_openvla}
    servers[sys.argv[1]](listener)
