"""Set up logging, and keep messages in loops from flooding it."""

import logging
import os
import sys
import time
from collections import Counter
from collections.abc import Hashable, Mapping
from typing import IO

from toolkit.io.storage import StrPath, open_log
from toolkit.utils.credentials import guard_logs, hide_credentials

_COLOURS = {logging.WARNING: "33", logging.ERROR: "31", logging.CRITICAL: "31"}
_counts: Counter[Hashable] = Counter()
_last_times: dict[Hashable, float] = {}


class _Handler(logging.StreamHandler):
    """Writes to `file`, which it owns, or else to whatever standard output is at the time."""

    def __init__(self, file: IO[str] | None, color: bool, rename: tuple[str, str]) -> None:
        super().__init__(file)
        self.file, self.color, self.rename = file, color, rename

    def emit(self, record: logging.LogRecord) -> None:
        self.stream = self.file or sys.stdout
        super().emit(record)

    def flush(self) -> None:
        if not self.stream.closed:
            super().flush()

    def format(self, record: logging.LogRecord) -> str:
        when = time.strftime("%m/%d %H:%M:%S", time.localtime(record.created))
        head = f"[{when} {record.name.replace(*self.rename, 1)}]"
        if record.levelno != logging.INFO:
            head += f" {record.levelname}"
        if self.color and self.stream.isatty():
            head = f"\x1b[{_COLOURS.get(record.levelno, '32')}m{head}\x1b[0m"
        return f"{head} {hide_credentials(super().format(record))}"

    def close(self) -> None:
        if self.file:
            self.file.close()
        super().close()


def setup_logger(
    output: StrPath | None = None,
    distributed_rank: int = 0,
    *,
    color: bool = True,
    name: str = "toolkit",
    abbrev_name: str | None = None,
    enable_propagation: bool = False,
    configure_stdout: bool = True,
) -> logging.Logger:
    """Send the logger `name` to standard output (on rank 0) and to a file. A second call replaces the first.

    Args:
        output: a `.txt` or `.log` file, or a folder for `log.txt`. Ranks above 0 append `.rankN`.
        color: colour the prefix when the output is a terminal.
        name: "toolkit" and "detectron2", which projects log to, are set up as one.
        abbrev_name: what stands for `name` in the prefix on standard output.
    """
    guard_logs()
    name = "toolkit" if name == "detectron2" else name
    logger = logging.getLogger(name)
    if name == "toolkit":
        logging.getLogger("detectron2").parent = logger
    logger.setLevel(logging.DEBUG)
    logger.propagate = enable_propagation
    for handler in [h for h in logger.handlers if isinstance(h, _Handler)]:
        logger.removeHandler(handler)
        handler.close()
    if configure_stdout and distributed_rank == 0:
        logger.addHandler(_Handler(None, color, (name, abbrev_name or name)))
    if output is not None:
        path = os.fspath(output)
        if not path.endswith((".txt", ".log")):
            path = os.path.join(path, "log.txt")
        if distributed_rank:
            path += f".rank{distributed_rank}"
        logger.addHandler(_Handler(open_log(path), False, (name, name)))
    return logger


def _caller(name: str | None) -> tuple[logging.Logger, Hashable]:
    """The logger to use and the line of code that called the function that calls this."""
    frame = sys._getframe(2)
    module = frame.f_globals.get("__name__", "__main__")
    logger = logging.getLogger(name or ("toolkit" if module == "__main__" else module))
    return logger, (frame.f_code.co_filename, frame.f_lineno)


def log_first_n(
    lvl: int, msg: str, n: int = 1, *, name: str | None = None, key: str | tuple[str, ...] = "caller"
) -> None:
    """Log only the first `n` times. `key` says what counts as the same: "caller", "message" or both."""
    logger, line = _caller(name)
    parts = {"caller": line, "message": msg}
    identity = tuple(parts[part] for part in ((key,) if isinstance(key, str) else key))
    _counts[identity] += 1
    if _counts[identity] <= n:
        logger.log(lvl, msg)


def log_every_n(lvl: int, msg: str, n: int = 1, *, name: str | None = None) -> None:
    """Log on the first call from a line of code, and on every `n`-th after it."""
    logger, line = _caller(name)
    if _counts[line] % n == 0:
        logger.log(lvl, msg)
    _counts[line] += 1


def log_every_n_seconds(lvl: int, msg: str, n: float = 1, *, name: str | None = None) -> None:
    """Log at most once in `n` seconds from a line of code."""
    logger, line = _caller(name)
    now = time.monotonic()
    if line not in _last_times or now - _last_times[line] >= n:
        _last_times[line] = now
        logger.log(lvl, msg)


def _log_api_usage(identifier: str) -> None:
    """Projects call Detectron2's usage counter. Nothing is counted or sent."""


def create_small_table(small_dict: Mapping[str, object]) -> str:
    """A Markdown table of one row, with the keys as its header."""
    from tabulate import tabulate

    row, header = list(small_dict.values()), list(small_dict)
    return tabulate([row], header, "pipe", floatfmt=".3f", stralign="center", numalign="center")
