"""What `toolkit train` and `toolkit test` do, and `toolkit report` with a run."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch.distributed as dist
from omegaconf.errors import OmegaConfBaseException

from toolkit.config.instantiate import ConfigError, config_error
from toolkit.engine.assembly.config import check_overrides, load_config, runner_arguments
from toolkit.engine.assembly.own_data import count_in_epochs, measure_epoch, score_on, train_on
from toolkit.engine.assembly.parts import dataset_names
from toolkit.engine.hooks import Hook
from toolkit.engine.inference.tiling import predict_on_tiles, train_on_tiles
from toolkit.engine.inference.weights import load_weights, name_weights
from toolkit.engine.runner import Runner
from toolkit.engine.state.run_config import CONFIG
from toolkit.evaluation.common.ground_truth import load_ground_truth
from toolkit.evaluation.common.instances import instances_to_coco_json
from toolkit.evaluation.results_table import format_results
from toolkit.io import storage
from toolkit.utils import comm
from toolkit.utils.errors import InputError
from toolkit.utils.logger import setup_logger

_ZOO_EPOCHS = 10

Data = Mapping[str, Any] | None
"""A dataset's `path`, and the keywords of `read_dataset`."""


def train(
    config: str,
    overrides: Sequence[str],
    resume: bool,
    data: Data = None,
    epochs: int | None = None,
    tile: int | None = None,
) -> None:
    """Train, keeping the log and the config in the output folder, and print the last validation."""
    by_iterations = any("max_iter" in override.partition("=")[0] for override in overrides)
    if data and epochs is None and not by_iterations and not storage.exists(config):
        epochs = _ZOO_EPOCHS  # the model zoo's schedules are COCO's

    def edit(cfg: Any) -> None:
        if data:
            train_on(cfg, **data)
        if epochs is not None:
            count_in_epochs(cfg, epochs)

    with _session(config, overrides, edit) as cfg:
        if epochs is not None:
            measure_epoch(cfg)
        if tile is not None:
            train_on_tiles(cfg, tile)
        runner = Runner.from_cfg(cfg, **{"resume": True} if resume else {})
        if runner.work_dir is None:
            raise ConfigError(
                "The config has no train.output_dir, so the trained weights would be lost. Set it."
            )
        setup_logger(runner.work_dir, comm.get_rank())
        runner.train()
        _print(runner.results)


def test(
    config: str,
    overrides: Sequence[str],
    checkpoint: str | None = None,
    data: Data = None,
    tile: int | None = None,
) -> None:
    """Test `checkpoint`, or else the weights that the config stands for, and print the results."""
    with _test_session(config, overrides, checkpoint, data, tile) as cfg:
        runner = Runner.from_cfg(cfg)
        loaded = load_weights(runner, checkpoint, overrides)
        _print(runner.test())
        name_weights(runner, loaded)  # below the results, where it is seen


def is_run(folder: str) -> bool:
    return storage.is_folder(folder) and storage.is_file(storage.join(folder, CONFIG))


def predictions_of_run(
    folder: str, checkpoint: str | None = None, data: Data = None, tile: int | None = None
) -> dict[str, Any]:
    """Test a run. Returns its ground truth and predictions, as keywords of `write_report`."""
    if not is_run(folder):
        raise InputError(f"{folder} is no run's folder, so name the predictions for it too.")
    with _test_session(folder, (), checkpoint, data, tile) as cfg:
        if not (names := dataset_names(runner_arguments(cfg).get("test_dataloader"))):
            raise InputError(f"The config in {folder} has no dataloader.test.dataset.names to report on.")
        runner = Runner.from_cfg(cfg)
        name_weights(runner, load_weights(runner, checkpoint, ()))
        runner.register_hook(kept := _KeptResults())
        runner.test()
    truth = load_ground_truth(names[0], pixels=True)
    return {
        "ground_truth": truth.table,
        "predictions": [
            one | {"category_id": truth.category_ids[one["category_id"]]} for one in kept.results
        ],
        "pred_options": {"images": "ids", "classes": "ids"},
        "title": folder,
    }


class _KeptResults(Hook):
    def __init__(self) -> None:
        self.results: list[dict[str, Any]] = []

    def after_test_iter(
        self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        collated = isinstance(data_batch, Mapping)
        ids = data_batch["image_id"] if collated else [sample["image_id"] for sample in data_batch]
        for image_id, output in zip(ids, outputs, strict=True):
            self.results += instances_to_coco_json(output.get("instances", {}), image_id)


@contextmanager
def _test_session(
    config: str, overrides: Sequence[str], checkpoint: str | None, data: Data, tile: int | None
) -> Iterator[Any]:
    def edit(cfg: Any) -> None:
        if data:
            score_on(cfg, **data, keep_model=bool(checkpoint) or storage.is_folder(config))

    with _session(config, overrides, edit) as cfg:
        predict_on_tiles(cfg, tile)
        yield cfg


@contextmanager
def _session(
    config: str, overrides: Sequence[str], edit: Callable[[Any], None] | None = None
) -> Iterator[Any]:
    """The config, for a block that runs it."""
    setup_logger(distributed_rank=int(os.environ.get("RANK", 0)))
    joined = dist.is_available() and dist.is_initialized()
    try:
        cfg = load_config(config, overrides, edit)
        check_overrides(cfg, overrides)
        yield cfg
    except OmegaConfBaseException as error:
        raise config_error(error.full_key or config, error) from error
    finally:
        if not joined and comm.get_world_size() > 1:
            dist.destroy_process_group()


def _print(results: Mapping[str, Any]) -> None:
    if results and comm.is_main_process():
        print(format_results(results))
