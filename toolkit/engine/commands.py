"""What `toolkit train` and `toolkit test` do."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch.distributed as dist
from omegaconf.errors import OmegaConfBaseException

from toolkit.config.instantiate import ConfigError, config_error
from toolkit.engine.assembly.config import check_overrides, load_config
from toolkit.engine.runner import Runner
from toolkit.engine.state.work_dir import initial_weights_of
from toolkit.evaluation.results_table import format_results
from toolkit.io.storage import StrPath
from toolkit.utils import comm
from toolkit.utils.errors import InputError
from toolkit.utils.logger import setup_logger

logger = logging.getLogger(__name__)


def train(config: str, overrides: Sequence[str], resume: bool) -> None:
    """Train, keeping the log and the config in the output folder, and print the last validation."""
    with _session(config, overrides, **{"resume": True} if resume else {}) as runner:
        if runner.work_dir is None:
            raise ConfigError(
                "The config has no train.output_dir, so the trained weights would be lost. Set it."
            )
        setup_logger(runner.work_dir, comm.get_rank())
        runner.train()
        _print(runner.results)


def test(config: str, overrides: Sequence[str], checkpoint: str | None = None) -> None:
    """Test `checkpoint`, or else the weights that the config stands for, and print the results."""
    with _session(config, overrides) as runner:
        if tested := checkpoint:
            runner.load_checkpoint(tested, strict=True)
        elif (last := runner.last_checkpoint()) and _means_the_run(runner, last, overrides):
            try:
                runner.load_checkpoint(tested := last, strict=True)
            except InputError as error:
                raise InputError(f"{error} To test without it, set another train.output_dir.") from error
        elif tested := runner.options.init_checkpoint:
            runner.load_checkpoint(tested)
        _print(runner.test())
        # Below the results, where it is seen.
        if tested:
            logger.info("These are the results of %s.", tested)
        else:
            where = runner.work_dir or "train.output_dir"
            logger.warning(
                "There is no checkpoint in %s, so this is the model as the config builds it.", where
            )


def _means_the_run(runner: Runner, last: str, overrides: Sequence[str]) -> bool:
    """Whether to test the output folder's `last` checkpoint, and not `train.init_checkpoint`.

    That key names the weights to start from and, as in Detectron2, those to test.
    """
    if not (initial := runner.options.init_checkpoint) or _same_path(initial, last):
        return True
    typed = any(override.partition("=")[0].endswith("init_checkpoint") for override in overrides)
    began_there = _same_path(initial, initial_weights_of(last))
    if typed == began_there:
        raise InputError(
            f"train.init_checkpoint is {initial}, and train.output_dir holds a run that "
            f"{'started' if began_there else 'did not start'} from it. Say which to test: "
            f"--checkpoint {last} or --checkpoint {initial}"
        )
    return began_there


def _same_path(first: StrPath, second: StrPath) -> bool:
    if "://" in f"{first}{second}":
        return first == second
    return os.path.realpath(os.path.expanduser(first)) == os.path.realpath(os.path.expanduser(second))


@contextmanager
def _session(config: str, overrides: Sequence[str], **options: Any) -> Iterator[Runner]:
    setup_logger(distributed_rank=int(os.environ.get("RANK", 0)))
    joined = dist.is_available() and dist.is_initialized()
    try:
        cfg = load_config(config, overrides)
        check_overrides(cfg, overrides)
        yield Runner.from_cfg(cfg, **options)
    except OmegaConfBaseException as error:
        raise config_error(error.full_key or config, error) from error
    finally:
        if not joined and comm.get_world_size() > 1:
            dist.destroy_process_group()


def _print(results: Mapping[str, Any]) -> None:
    if results and comm.is_main_process():
        print(format_results(results))
