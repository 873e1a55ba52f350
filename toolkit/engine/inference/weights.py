"""Which weights a config or a run's folder stands for."""

import logging
import os
from collections.abc import Sequence

from toolkit.engine.runner import Runner
from toolkit.engine.state.work_dir import initial_weights_of
from toolkit.io.storage import StrPath
from toolkit.utils.credentials import hide_credentials
from toolkit.utils.errors import InputError

logger = logging.getLogger(__name__)


def load_weights(runner: Runner, checkpoint: str | None, overrides: Sequence[str]) -> str | None:
    """Load `checkpoint`, or else the weights that the config stands for. Returns their path, if any."""
    if tested := checkpoint:
        runner.load_checkpoint(tested, strict=True)
    elif (last := runner.last_checkpoint()) and _means_the_run(runner, last, overrides):
        try:
            runner.load_checkpoint(tested := last, strict=True)
        except InputError as error:
            raise InputError(f"{error} To test without it, set another train.output_dir.") from error
    elif tested := runner.options.init_checkpoint:
        runner.load_checkpoint(tested)
    return tested


def name_weights(runner: Runner, loaded: str | None) -> None:
    """Log whose results these are."""
    if loaded:
        logger.info("These are the results of %s.", loaded)
    else:
        where = runner.work_dir or "train.output_dir"
        logger.warning("There is no checkpoint in %s, so this is the model as the config builds it.", where)


def _means_the_run(runner: Runner, last: str, overrides: Sequence[str]) -> bool:
    """Whether to test the output folder's `last` checkpoint, and not `train.init_checkpoint`.

    That key names the weights to start from and, as in Detectron2, those to test.
    """
    if not (initial := runner.options.init_checkpoint) or _same_path(initial, last):
        return True
    typed = any(override.partition("=")[0].endswith("init_checkpoint") for override in overrides)
    began_there = _same_path(hide_credentials(str(initial)), hide_credentials(initial_weights_of(last)))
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
