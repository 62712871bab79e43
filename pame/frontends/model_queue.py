"""The one queue in which the page and the endpoint wait for the model. A reply takes every core."""

import asyncio
import threading
from collections.abc import AsyncGenerator, Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, closing
from functools import wraps
from typing import Any, TypeVar

Item = TypeVar("Item")
_END = object()


class ModelQueue:
    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "model")

    async def run(self, work: Generator[Item, None, None]) -> AsyncGenerator[Item, None]:
        """Its items, when its turn comes. Closing this ends `work` at its next item, or before it starts.

        `work` never waits for the reader, so a slow one holds up nobody else.
        """
        loop, abandoned = asyncio.get_running_loop(), threading.Event()
        items: asyncio.Queue[Any] = asyncio.Queue()

        def produce() -> None:
            with closing(work):
                while not abandoned.is_set() and (item := next(work, _END)) is not _END:
                    loop.call_soon_threadsafe(items.put_nowait, item)

        job = loop.run_in_executor(self._thread, produce)
        job.add_done_callback(lambda _: items.put_nowait(_END))
        try:
            while (item := await items.get()) is not _END:
                yield item
            await job  # for its error
        finally:
            abandoned.set()
            job.cancel()

    def queued(
        self, function: Callable[..., Generator[Item, None, None]]
    ) -> Callable[..., AsyncGenerator[Item, None]]:
        """A decorator, by which each call waits its turn."""

        @wraps(function)
        async def in_turn(*arguments: Any) -> AsyncGenerator[Item, None]:
            async with aclosing(self.run(function(*arguments))) as items:
                async for item in items:
                    yield item

        return in_turn
