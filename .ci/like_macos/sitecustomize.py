"""Takes from each Python process what Linux has and macOS lacks."""

import ctypes
import mmap
import multiprocessing
import os
import resource
import socket
import sys
from importlib.machinery import SourceFileLoader

for module, names in {
    os: ("memfd_create", "O_TMPFILE", "posix_fadvise", "posix_fallocate", "sched_getaffinity"),
    mmap: ("MADV_HUGEPAGE", "MADV_REMOVE", "MAP_POPULATE"),
}.items():
    for name in names:
        vars(module).pop(name, None)

_find_symbol, _socketpair, _execute = ctypes.CDLL.__getitem__, socket.socketpair, SourceFileLoader.exec_module


def find_symbol(library, name):
    if name in ("mallopt", "malloc_trim", "memfd_create"):
        raise AttributeError(name)
    return _find_symbol(library, name)


def socketpair(*arguments):
    """With 8 KB of room, since Linux doubles what is asked for."""
    pair = _socketpair(*arguments)
    for end in pair:
        end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
    return pair


def execute(loader, module):
    """Only the module that asks is told the other platform, since Python and torch would believe it."""
    platform = sys.platform
    sys.platform = "darwin" if module.__name__ == "toolkit.data.loading.transport" else "linux"
    try:
        _execute(loader, module)
    finally:
        sys.platform = platform


ctypes.CDLL.__getitem__, socket.socketpair, SourceFileLoader.exec_module = find_symbol, socketpair, execute
multiprocessing.context._default_context._default_context = multiprocessing.get_context("spawn")
resource.setrlimit(resource.RLIMIT_NOFILE, (256, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
