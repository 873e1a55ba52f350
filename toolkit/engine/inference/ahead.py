"""Work in threads while the model runs."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

_R = TypeVar("_R")


def map_ahead(function: Callable[[Any], _R], items: Iterable[Any], threads: int) -> Iterator[Future[_R]]:
    """The future of `function(item)` for each item in order, while `threads` work on as many next ones."""
    with ThreadPoolExecutor(threads) as pool:
        begun: deque[Future[_R]] = deque()
        for item in items:
            begun.append(pool.submit(function, item))
            if len(begun) > threads:
                yield begun.popleft()
        while begun:
            yield begun.popleft()
