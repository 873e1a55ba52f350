"""The three-method evaluator, and the loop that runs a model through one."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from tqdm import tqdm

from toolkit.data.samplers import RepeatFactorTrainingSampler, TrainingSampler, WeightedMixSampler
from toolkit.utils import comm
from toolkit.utils.errors import InputError

logger = logging.getLogger(__name__)

_ENDLESS_SAMPLERS = (TrainingSampler, RepeatFactorTrainingSampler, WeightedMixSampler)


class DatasetEvaluator:
    """Sees every batch of inputs and outputs once, then sums them up as metrics."""

    def reset(self) -> None:
        """Forget everything processed so far. Called before each pass over the data."""

    def process(self, inputs: Any, outputs: Any) -> None:
        """Take one batch: what the model was given, and what it returned, usually as parallel lists."""

    def evaluate(self) -> dict[str, Any] | None:
        """Return `{task: {metric: value}}`. Ranks other than the first may return nothing."""
        return None


class DatasetEvaluators(DatasetEvaluator):
    """Several evaluators as one. Their results are joined, so their task names must differ."""

    def __init__(self, evaluators: Iterable[DatasetEvaluator]) -> None:
        self._evaluators = list(evaluators)

    def reset(self) -> None:
        for evaluator in self._evaluators:
            evaluator.reset()

    def process(self, inputs: Any, outputs: Any) -> None:
        for evaluator in self._evaluators:
            evaluator.process(inputs, outputs)

    def evaluate(self) -> dict[str, Any]:
        # All run before anything can fail here, since each may be waiting for this rank in a collective.
        parts = [evaluator.evaluate() or {} for evaluator in self._evaluators]
        joined: dict[str, Any] = {}
        for evaluator, part in zip(self._evaluators, parts, strict=True):
            if repeated := sorted(joined.keys() & part.keys()):
                raise InputError(
                    f"{type(evaluator).__name__} reports {repeated}, and so does an earlier evaluator. "
                    "Leave one out, or give each its own tasks."
                )
            joined.update(part)
        return joined


@contextmanager
def inference_context(model: torch.nn.Module) -> Iterator[None]:
    """Put `model` in eval mode, and afterwards return each of its modules to the mode it was in."""
    training = model.training
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        yield
    finally:
        # `train` first, since models override it to do more than set the flag.
        model.train(training)
        for module, mode in modes:
            module.training = mode


def inference_on_dataset(
    model: Callable[[Any], Any],
    data_loader: Iterable[Any],
    evaluator: DatasetEvaluator | Sequence[DatasetEvaluator] | None,
    callbacks: Mapping[str, Callable[[], object]] | None = None,
) -> dict[str, Any]:
    """Run `model` on every batch, in eval mode and without gradients, and score its outputs.

    Args:
        evaluator: one, several, or None to time the model only.
        callbacks: functions under any of the keys "on_start", "before_inference", "after_inference" and
            "on_end".

    Returns:
        What the evaluator returns, or an empty dict where it returns nothing.
    """
    if isinstance(getattr(data_loader, "sampler", None), _ENDLESS_SAMPLERS):
        raise InputError("This is a training loader, which never ends. Use build_detection_test_loader.")
    if evaluator is None or isinstance(evaluator, Sequence):
        evaluator = DatasetEvaluators(evaluator or [])

    def notify(event: str) -> None:
        if callbacks and event in callbacks:
            callbacks[event]()

    evaluator.reset()
    seconds = dict.fromkeys(("data", "model", "evaluator"), 0.0)
    mark = time.perf_counter()

    def charge(stage: str) -> None:
        nonlocal mark
        earlier, mark = mark, time.perf_counter()
        seconds[stage] += mark - earlier

    quiet = not comm.is_main_process()
    with (
        inference_context(model) if isinstance(model, torch.nn.Module) else nullcontext(),
        torch.no_grad(),
        tqdm(data_loader, desc="Inference", unit="batch", leave=False, disable=quiet or None) as batches,
    ):
        notify("on_start")
        for inputs in batches:
            charge("data")
            notify("before_inference")
            outputs = model(inputs)
            notify("after_inference")
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
            charge("model")
            evaluator.process(inputs, outputs)
            charge("evaluator")
        notify("on_end")
    results = evaluator.evaluate()
    charge("evaluator")
    shares = ", ".join(f"{stage} {spent:.1f} s" for stage, spent in seconds.items())
    logger.info("Inference took %.1f s: %s.", sum(seconds.values()), shares)
    return {} if results is None else results
