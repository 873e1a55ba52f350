"""Move batches into page-locked memory, from which a GPU copies without holding up the program."""

import copy
from collections.abc import Iterator, Mapping, MutableMapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

import torch

from toolkit.structures import Instances

T = TypeVar("T")


def can_pin() -> bool:
    """Whether an accelerator uses pinned memory. Apple's GPUs share the CPU's, and do not."""
    return torch.accelerator.is_available() and not torch.backends.mps.is_available()


def pin(value: Any) -> Any:
    """`value` with its CPU tensors pinned: in containers, in Instances and in structures such as Boxes."""
    if isinstance(value, torch.Tensor):
        return value.pin_memory() if value.is_cpu else value
    if hasattr(value, "pin_memory"):
        return value.pin_memory()
    if isinstance(value, Instances):
        return type(value)(value.image_size, **pin(value.get_fields()))
    if isinstance(value, Mapping):
        pinned = copy.copy(value) if isinstance(value, MutableMapping) else {}
        pinned.update({key: pin(item) for key, item in value.items()})
        return pinned
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return type(value)(*map(pin, value))
    if isinstance(value, (list, tuple)):
        items = [*map(pin, value)]
        # A subclass with a constructor of its own can offer `pin_memory`.
        with suppress(TypeError):
            return type(value)(items)
    if isinstance(getattr(value, "__dict__", {}).get("tensor"), torch.Tensor):
        value = copy.copy(value)
        value.tensor = pin(value.tensor)
    return value


def pinning_thread() -> ThreadPoolExecutor:
    """A thread that copies without a team of its own, which would take the cores of the workers."""
    own = torch.get_num_threads()
    thread = ThreadPoolExecutor(1, "pin_memory")
    # A thread takes up the default when it first asks for it, which must not undo its own setting.
    thread.submit(torch.get_num_threads)
    thread.submit(torch.set_num_threads, 1).result()
    # That also became the default of threads to come.
    torch.set_num_threads(own)
    return thread


def pin_ahead(batches: Iterator[tuple[Any, T]]) -> Iterator[tuple[Any, T]]:
    """Pin the first of each pair in a thread, while the caller works on the pair before."""
    with pinning_thread() as thread:
        # A new thread starts on device 0, where pinning would make every rank open a context.
        thread.submit(torch.accelerator.set_device_index, torch.accelerator.current_device_index()).result()
        previous: tuple[Future, T] | None = None
        failure = None
        while True:
            try:
                batch, note = next(batches)
            except StopIteration:
                break
            except Exception as error:
                failure = error
                break
            ready, previous = previous, (thread.submit(pin, batch), note)
            if ready:
                yield ready[0].result(), ready[1]
        if previous:
            yield previous[0].result(), previous[1]
        if failure:
            raise failure
