"""A trainer and a predictor that are built from a yacs config, and the parts of a training script."""

import importlib.util
import logging
import weakref
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from toolkit import data, modeling, solver
from toolkit.checkpoint import DetectionCheckpointer
from toolkit.data.transforms import ResizeShortestEdge
from toolkit.engine import hooks
from toolkit.engine.distributed import create_ddp_model
from toolkit.engine.startup import _highlight, _try_get_key, default_argument_parser, default_setup
from toolkit.engine.state.work_dir import METRICS, board_writer
from toolkit.engine.train_loop import AMPTrainer, SimpleTrainer, TrainerBase
from toolkit.evaluation import DatasetEvaluator, inference_on_dataset, print_csv_format, verify_results
from toolkit.io import storage
from toolkit.io.storage import StrPath
from toolkit.utils import comm
from toolkit.utils.errors import InputError
from toolkit.utils.events import CommonMetricPrinter, EventWriter, JSONWriter
from toolkit.utils.logger import setup_logger

__all__ = [
    "DefaultPredictor",
    "DefaultTrainer",
    "_highlight",
    "_try_get_key",
    "create_ddp_model",
    "default_argument_parser",
    "default_setup",
    "default_writers",
]

logger = logging.getLogger(__name__)


def default_writers(output_dir: StrPath, max_iter: int | None = None) -> list[EventWriter]:
    """Writers of log lines, of `output_dir`/metrics.json and, if it is installed, for TensorBoard."""
    writers = [CommonMetricPrinter(max_iter), JSONWriter(storage.join(output_dir, METRICS))]
    return [*writers, board_writer(output_dir)] if importlib.util.find_spec("tensorboard") else writers


class DefaultPredictor:
    """The config's model with MODEL.WEIGHTS, as a function of one image.

    Attributes:
        metadata: that of the first of DATASETS.TEST, if there is one.
    """

    def __init__(self, cfg: Any) -> None:
        self.cfg = cfg.clone()
        self.input_format = cfg.INPUT.FORMAT
        if self.input_format not in ("RGB", "BGR"):
            raise InputError(
                f'DefaultPredictor needs INPUT.FORMAT "RGB" or "BGR", not {self.input_format!r}.'
            )
        self.model = modeling.build_model(self.cfg).eval()
        DetectionCheckpointer(self.model).load(cfg.MODEL.WEIGHTS)
        if cfg.DATASETS.TEST:
            self.metadata = data.MetadataCatalog.get(cfg.DATASETS.TEST[0])
        self.aug = ResizeShortestEdge([cfg.INPUT.MIN_SIZE_TEST] * 2, cfg.INPUT.MAX_SIZE_TEST)

    @torch.no_grad()
    def __call__(self, original_image: np.ndarray) -> Any:
        """The model's output for an (H, W, 3) image in BGR order, whatever INPUT.FORMAT is."""
        if getattr(original_image, "ndim", None) != 3:
            found = getattr(original_image, "shape", original_image)
            raise InputError(f"The image must be an (H, W, 3) array in BGR order, not {found!r:.80}.")
        pixels = original_image[:, :, ::-1] if self.input_format == "RGB" else original_image
        resized = self.aug.get_transform(pixels).apply_image(pixels)
        image = torch.from_numpy(np.ascontiguousarray(resized.transpose(2, 0, 1), np.float32))
        height, width = original_image.shape[:2]
        return self.model([{"image": image, "height": height, "width": width}])[0]


def _of_inner_trainer(name: str) -> Any:
    return property(
        lambda self: getattr(self._trainer, name), lambda self, value: setattr(self._trainer, name, value)
    )


class DefaultTrainer(TrainerBase):
    """Builds everything from a yacs config. Override the `build_*` methods to change a part.

    A subclass with an `__init__` of its own calls `TrainerBase.__init__` and sets the attributes below.

    Attributes:
        _trainer: the SimpleTrainer or AMPTrainer that takes the steps, and has the model, data and optimiser.
        cfg, scheduler, checkpointer, start_iter, max_iter: the rest of what training needs.
    """

    model = _of_inner_trainer("model")
    data_loader = _of_inner_trainer("data_loader")
    optimizer = _of_inner_trainer("optimizer")

    def __init__(self, cfg: Any) -> None:
        super().__init__()
        if not logger.isEnabledFor(logging.INFO):
            setup_logger(distributed_rank=comm.get_rank())
        self.cfg = cfg = self.auto_scale_workers(cfg, comm.get_world_size())
        self.max_iter = cfg.SOLVER.MAX_ITER
        model = self.build_model(cfg)
        optimizer = self.build_optimizer(cfg, model)
        loader = self.build_train_loader(cfg)
        kind = AMPTrainer if cfg.SOLVER.AMP.ENABLED else SimpleTrainer
        self._trainer = kind(create_ddp_model(model, broadcast_buffers=False), loader, optimizer)
        self.scheduler = self.build_lr_scheduler(cfg, optimizer)
        self.checkpointer = DetectionCheckpointer(model, cfg.OUTPUT_DIR, trainer=weakref.proxy(self))
        self.register_hooks(self.build_hooks())

    def resume_or_load(self, resume: bool = True) -> None:
        """With `resume`, go on from OUTPUT_DIR's last checkpoint if any. Otherwise load MODEL.WEIGHTS."""
        resumes = resume and self.checkpointer.has_checkpoint()
        if len(set(comm.all_gather(resumes))) > 1:
            raise InputError(
                f"Only some ranks find a checkpoint. Copy {self.cfg.OUTPUT_DIR} to each machine."
            )
        rest = self.checkpointer.resume_or_load(self.cfg.MODEL.WEIGHTS, resume=resumes)
        if not resumes:
            return
        if not self._resuming:
            # Some projects save the optimiser and the scheduler themselves, and not the trainer.
            if "iteration" not in rest or "runner" in rest:
                raise InputError(
                    f"{self.checkpointer.get_checkpoint_file()} holds no state of this trainer. "
                    "To start from it, give it as MODEL.WEIGHTS and leave out --resume."
                )
            self.iter = rest["iteration"]
        if not self._ranks:
            logger.warning("The checkpoint has no place in the data, so the data starts afresh.")
        self.start_iter = self.iter + 1

    def build_hooks(self) -> list[Any]:
        """Timing, the schedule, precise batch statistics, checkpoints, evaluation and writers, in order."""
        cfg, first_rank = self.cfg, comm.is_main_process()

        def evaluate() -> Any:
            self._last_eval_results = self.test(self.cfg, self.model)
            return self._last_eval_results

        built: list[Any] = [hooks.IterationTimer(), hooks.LRScheduler()]
        # Projects find hooks by their place in this list, so one that is off keeps its place.
        built.append(self._build_precise_bn() if cfg.TEST.PRECISE_BN.ENABLED else None)
        if first_rank:
            built.append(hooks.PeriodicCheckpointer(self.checkpointer, cfg.SOLVER.CHECKPOINT_PERIOD))
        built.append(hooks.EvalHook(cfg.TEST.EVAL_PERIOD, evaluate))
        if first_rank:
            built.append(hooks.PeriodicWriter(self.build_writers()))
        return built

    def _build_precise_bn(self) -> hooks.PreciseBN:
        cfg = self.cfg.clone()
        cfg.defrost()
        cfg.DATALOADER.NUM_WORKERS = 0
        loader = self.build_train_loader(cfg)
        return hooks.PreciseBN(cfg.TEST.EVAL_PERIOD, self.model, loader, cfg.TEST.PRECISE_BN.NUM_ITER)

    def build_writers(self) -> list[EventWriter]:
        return default_writers(self.cfg.OUTPUT_DIR, self.max_iter)

    def train(self) -> Any:  # type: ignore[override]
        """Train to the end. Returns the last evaluation's results, checked against TEST.EXPECTED_RESULTS."""
        super().train(self.start_iter, self.max_iter)
        results = getattr(self, "_last_eval_results", None)
        if comm.is_main_process():
            verify_results(self.cfg, results or {})
        return results

    def run_step(self) -> None:
        self._trainer.iter = self.iter
        self._trainer.run_step()

    def before_train(self) -> None:
        # Only the inner trainer knows when the backward pass is done.
        self._trainer._outer = weakref.proxy(self)
        super().before_train()

    def _resumable_batches(self) -> Any:
        return self._trainer._resumable_batches()

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"_trainer": self._trainer.state_dict()}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        super().load_state_dict(state_dict)
        if "_trainer" in state_dict:
            self._trainer.load_state_dict(state_dict["_trainer"])
        else:
            logger.warning("The checkpoint has no state of the optimiser, which therefore starts afresh.")

    @classmethod
    def build_model(cls, cfg: Any) -> nn.Module:
        model = modeling.build_model(cfg)
        logger.info("Model:\n%s", model)
        return model

    @classmethod
    def build_optimizer(cls, cfg: Any, model: nn.Module) -> torch.optim.Optimizer:
        return solver.build_optimizer(cfg, model)

    @classmethod
    def build_lr_scheduler(cls, cfg: Any, optimizer: torch.optim.Optimizer) -> Any:
        return solver.build_lr_scheduler(cfg, optimizer)

    @classmethod
    def build_train_loader(cls, cfg: Any) -> Any:
        return data.build_detection_train_loader(cfg)

    @classmethod
    def build_test_loader(cls, cfg: Any, dataset_name: str) -> Any:
        return data.build_detection_test_loader(cfg, dataset_name)

    @classmethod
    def build_evaluator(cls, cfg: Any, dataset_name: str) -> Any:
        """Define it to have `test` and training evaluate."""
        raise NotImplementedError(f"Define {cls.__name__}.build_evaluator, or give `test` evaluators.")

    @classmethod
    def test(cls, cfg: Any, model: Any, evaluators: DatasetEvaluator | Sequence[Any] | None = None) -> Any:
        """Score `model` on each of DATASETS.TEST, with one of `evaluators` each, or else `build_evaluator`'s.

        Returns:
            The results by the dataset's name, or for a single dataset, its results.
        """
        names = cfg.DATASETS.TEST
        if evaluators is not None and not isinstance(evaluators, Sequence):
            evaluators = [evaluators]
        if evaluators is not None and len(evaluators) != len(names):
            raise InputError(f"There are {len(evaluators)} evaluators for the {len(names)} of DATASETS.TEST.")
        results: dict[str, Any] = OrderedDict()
        for index, name in enumerate(names):
            try:
                evaluator = cls.build_evaluator(cfg, name) if evaluators is None else evaluators[index]
            except NotImplementedError as error:
                logger.warning("%s is not evaluated. %s", name, error)
                results[name] = {}
                continue
            results[name] = inference_on_dataset(model, cls.build_test_loader(cfg, name), evaluator)
            if comm.is_main_process():
                logger.info("Results on %s:", name)
                print_csv_format(results[name])
        return results[names[0]] if len(results) == 1 else results

    @staticmethod
    def auto_scale_workers(cfg: Any, num_workers: int) -> Any:
        """The config for `num_workers` ranks in place of SOLVER.REFERENCE_WORLD_SIZE, unless that is 0.

        Each rank keeps its batch size. The rate grows with the total batch, and all that counts iterations
        shrinks (Goyal et al., 2017). `cfg` itself is not changed.
        """
        if cfg.SOLVER.REFERENCE_WORLD_SIZE in (0, num_workers):
            return cfg
        scaled = cfg.clone()
        scaled.defrost()
        options, scale = scaled.SOLVER, num_workers / cfg.SOLVER.REFERENCE_WORLD_SIZE
        if options.IMS_PER_BATCH % options.REFERENCE_WORLD_SIZE:
            raise InputError("SOLVER.IMS_PER_BATCH must be a multiple of SOLVER.REFERENCE_WORLD_SIZE.")
        options.REFERENCE_WORLD_SIZE = num_workers
        options.IMS_PER_BATCH = round(options.IMS_PER_BATCH * scale)
        options.BASE_LR *= scale
        options.STEPS = tuple(round(step / scale) for step in options.STEPS)
        for name in ("MAX_ITER", "WARMUP_ITERS", "CHECKPOINT_PERIOD"):
            options[name] = round(options[name] / scale)
        scaled.TEST.EVAL_PERIOD = round(scaled.TEST.EVAL_PERIOD / scale)
        logger.info("The config is scaled to %d ranks: %d iterations.", num_workers, options.MAX_ITER)
        if cfg.is_frozen():
            scaled.freeze()
        return scaled
