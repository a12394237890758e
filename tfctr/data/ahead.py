"""Working ahead of a consumer, in order and within a bound."""

from __future__ import annotations

import functools
import itertools
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


def run_ahead(calls: Iterable[Callable[[], T]], threads: int) -> Generator[T, None, None]:
    """The calls' results in order, with `threads` of them under way."""
    calls = iter(calls)
    first = list(itertools.islice(calls, 2))
    if len(first) < 2:  # A request's few rows take less time than starting a thread.
        yield from (call() for call in first)
        return
    pool = ThreadPoolExecutor(threads, "tfctr-read")
    running: deque[Future[T]] = deque()
    try:
        for call in itertools.chain(first, calls):
            running.append(pool.submit(call))
            if len(running) > threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def read_ahead(items: Iterator[T]) -> Generator[T, None, None]:
    """The same items, made on another thread. None of them is None."""
    for _ in range(2):  # A few need no thread.
        if (item := next(items, None)) is None:
            return
        yield item
    ahead = run_ahead(itertools.repeat(lambda: next(items, None)), threads=1)
    try:
        while (item := next(ahead)) is not None:
            yield item
    finally:
        ahead.close()


def begun(call: Callable[[], T], now: bool) -> Callable[[], T]:
    """Gives the result when called. With `now`, it runs meanwhile on a thread that Ctrl-C ends."""
    if not now:
        return functools.cache(call)
    future = Future[T]()

    def run() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future.result
