"""What a training script does first: read its command line, and set up logging and seeds."""

import argparse
import importlib.util
import logging
import sys
from collections.abc import Mapping
from typing import Any

import torch

from toolkit.config import LazyConfig
from toolkit.engine.state.run_config import CONFIG
from toolkit.io import storage
from toolkit.utils import comm
from toolkit.utils.collect_env import collect_env_info
from toolkit.utils.credentials import hide_credentials
from toolkit.utils.errors import ToolkitError
from toolkit.utils.logger import setup_logger
from toolkit.utils.seeding import seed_all_rng


def default_argument_parser(epilog: str | None = None) -> argparse.ArgumentParser:
    """A parser of the options that `launch` and `default_setup` take."""
    parser = argparse.ArgumentParser(epilog=epilog, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--config-file", default="", metavar="FILE", help="the config")
    add("--resume", action="store_true", help="go on from the output folder's last checkpoint, if it has one")
    add("--eval-only", action="store_true", help="evaluate, and do not train")
    add("--num-gpus", type=int, default=1, help="ranks on each machine; without a GPU, they run on the CPU")
    add("--num-machines", type=int, default=1, help="the number of machines")
    add("--machine-rank", type=int, default=0, help="this machine's number, from 0")
    add("--dist-url", default="auto", help="where several machines meet: tcp://FIRST_MACHINE:PORT")
    add("opts", nargs=argparse.REMAINDER, help="config changes: KEY VALUE for yacs, key=value for lazy ones")
    return parser


def _try_get_key(cfg: Any, *keys: str, default: Any = None) -> Any:
    """The value of the first of the dotted `keys` that a config of either kind has."""
    for key in keys:
        node = cfg
        for part in key.split("."):
            if not (isinstance(node, Mapping) and part in node):
                break
            node = node[part]
        else:
            return node
    return default


def _highlight(code: str, filename: str) -> str:
    """Python or YAML in colours, if the output is a terminal and Pygments is installed."""
    if not (sys.stdout.isatty() and importlib.util.find_spec("pygments")):
        return code
    from pygments import formatters, highlight, lexers

    lexer = lexers.get_lexer_by_name("python" if filename.endswith(".py") else "yaml")
    return highlight(code, lexer, formatters.get_formatter_by_name("terminal256"))


def default_setup(cfg: Any, args: Any) -> None:
    """Log to the output folder, save the config there as config.yaml, and seed each rank with SEED + rank.

    Args:
        cfg: a yacs config with OUTPUT_DIR, SEED and CUDNN_BENCHMARK, or a lazy one with those names in lower
            case under `train`. Without a seed, or with a negative one, each rank draws one.
        args: the parsed command line.
    """
    folder = _try_get_key(cfg, "OUTPUT_DIR", "output_dir", "train.output_dir") or None
    rank = comm.get_rank()
    setup_logger(folder, rank, name="fvcore")
    logger = setup_logger(folder, rank)
    logger.info("This is rank %d of %d.\n%s", rank, comm.get_world_size(), collect_env_info())
    logger.info("Arguments: %s", args)
    if folder and comm.is_main_process():
        _save_config(cfg, storage.join(folder, CONFIG), logger)
    seed = _try_get_key(cfg, "SEED", "train.seed")
    seed_all_rng(None if seed is None or seed < 0 else seed + rank)
    if not getattr(args, "eval_only", False):
        benchmark = _try_get_key(cfg, "CUDNN_BENCHMARK", "train.cudnn_benchmark", default=False)
        torch.backends.cudnn.benchmark = benchmark


def _save_config(cfg: Any, path: str, logger: logging.Logger) -> None:
    try:
        if hasattr(type(cfg), "dump"):
            with storage.atomic_write(path, "w") as file:
                file.write(hide_credentials(cfg.dump()))
        else:
            LazyConfig.save(cfg, path)
    except ToolkitError as error:
        logger.warning("The config is not saved. %s", error)
    else:
        logger.info("The whole config is in %s.", path)
