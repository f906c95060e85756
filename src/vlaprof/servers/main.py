"""The server's process: the policy on the main thread, HTTP on another."""

import faulthandler
import signal
import socket
import sys
import threading

import uvicorn

from vlaprof.protocols.control import ServerSpec
from vlaprof.servers.app import create_app
from vlaprof.servers.runner import PolicyRunner
from vlaprof.servers.worker import Worker

# Far longer than any client's, so that the server never closes a connection as a request sets out on it.
_KEEP_ALIVE_S = 24 * 3600


def main() -> None:
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    spec = ServerSpec.model_validate_json(sys.stdin.buffer.read())
    listener = socket.socket(fileno=spec.listen_fd)
    listener.set_inheritable(False)
    runner, worker = PolicyRunner(spec), Worker()
    config = uvicorn.Config(
        create_app(spec, runner, worker),
        # Choosing uvloop would replace the event loop policy under the policy's own code.
        loop="asyncio",
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        date_header=False,
        timeout_keep_alive=_KEEP_ALIVE_S,
    )
    # Finishes uvicorn's imports before the policy's folder joins the import path.
    config.load()
    threading.Thread(target=uvicorn.Server(config).run, args=([listener],), name="http", daemon=True).start()
    runner.load()
    worker.run_forever()
