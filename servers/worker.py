"""Hands calls from the event loop to the one thread that owns the policy.

Grad mode, autocast, cuDNN plans and CUDA graphs all belong to a thread, so a pool would break them.
"""

import asyncio
import queue
from collections.abc import Callable
from typing import Any, TypeVar

Result = TypeVar("Result")


class Worker:
    def __init__(self) -> None:
        self._calls: queue.SimpleQueue[tuple[Callable[[], Any], asyncio.Future[Any]]] = queue.SimpleQueue()

    async def call(self, function: Callable[[], Result]) -> Result:
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._calls.put((function, future))
        return await future

    def run_forever(self) -> None:
        while True:
            # No variable holds the call, because it would keep the last observation's memory in use.
            self._run(*self._calls.get())

    @staticmethod
    def _run(function: Callable[[], Any], future: asyncio.Future[Any]) -> None:
        loop = future.get_loop()
        try:
            result = function()
        except Exception as error:
            loop.call_soon_threadsafe(future.set_exception, error)
        else:
            loop.call_soon_threadsafe(future.set_result, result)
