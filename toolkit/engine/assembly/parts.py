"""A Runner's loaders and evaluators, each built when it is first needed."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from typing import Any

from torch import nn

from toolkit import evaluation
from toolkit.config import MODELS
from toolkit.config.instantiate import build_child, key_path
from toolkit.data import MetadataCatalog
from toolkit.engine.assembly.build import EVALUATORS, lazy_loader
from toolkit.engine.assembly.calls import Ready, lazy, lazy_list
from toolkit.modeling import BaseTTAModel, DetectionTTA
from toolkit.modeling.adapters.base import Adapter
from toolkit.modeling.samples import takes_lists
from toolkit.utils.errors import InputError
from toolkit.utils.seeding import derive_seed, equal_seeds, separate_rng


class Parts:
    """Loaders and evaluators by split. Validation without its own uses those of "test"."""

    def __init__(
        self,
        model: nn.Module,
        seed: int | None,
        loaders: Mapping[str, Any],
        evaluators: Mapping[str, Any],
        tta: Any,
    ) -> None:
        self._model, self._seed = model, seed
        self._tta = None if tta is None else lazy(tta, MODELS, default=DetectionTTA)
        self._takes_lists = takes_lists(model)
        self._loader_specs = loaders
        self._loader_calls = {split: lazy_loader(spec) for split, spec in loaders.items() if spec is not None}
        self._evaluator_calls = {
            split: lazy_list(spec, EVALUATORS, evaluation)
            for split, spec in evaluators.items()
            if spec is not None
        }
        self._loaders: dict[str, Any] = {}
        self._evaluators: dict[str, list[Any]] = {}

    def predictor(self, split: str) -> nn.Module:
        """The model, which for "test" is inside its test-time augmentation."""
        if split != "test" or self._tta is None:
            return self._model
        if isinstance(self._tta, Ready) or isinstance(self._model, BaseTTAModel):
            raise InputError(
                "`tta` holds arguments such as flip=True, for a model that has no augmentation yet."
            )
        return self._tta(module=self._model)

    def has_loader(self, split: str) -> bool:
        return _source(split, self._loader_calls) in self._loader_calls

    def loader(self, split: str) -> Any:
        if not self.has_loader(split):
            raise InputError(
                f"This needs a loader: `dataloader.{split}` in a config, or {split}_dataloader=."
            )
        split = _source(split, self._loader_calls)
        if split not in self._loaders:
            _check_colour_order(self._model, self._loader_specs[split])
            self._loaders[split] = build_loader(
                self._loader_calls[split], split, self._seed, self._takes_lists
            )
        return self._loaders[split]

    def dataset_names(self, split: str) -> list[str]:
        """The registered datasets of a split's evaluators and loader, as far as those tell."""
        if not self.has_loader(split):
            return []
        self.loader(split)  # loading fills the metadata
        return dataset_names(self._loader_specs[_source(split, self._loader_calls)], self.evaluators(split))

    def build_for_validation(self) -> None:
        for split in filter(self.has_loader, ("val", "val_loss")):
            self.loader(split)
            self.evaluators(split)

    def evaluators(self, split: str) -> list[Any]:
        # The test evaluator knows the test set's ground truth, so it does not fit another loader.
        if split not in self._loader_calls:
            split = _source(split, self._evaluator_calls)
        if split not in self._evaluators:
            built = [call() for call in self._evaluator_calls.get(split, ())]
            for one in built:
                if not all(hasattr(one, method) for method in ("reset", "process", "evaluate")):
                    raise InputError(f"An evaluator has reset, process and evaluate, unlike {one!r:.80}.")
            self._evaluators[split] = built
        return self._evaluators[split]


def _check_colour_order(model: nn.Module, loader_spec: Any) -> None:
    mapper = loader_spec.get("mapper") if isinstance(loader_spec, Mapping) else None
    given = mapper.get("image_format") if isinstance(mapper, Mapping) else None
    taken = {module.input_format for module in model.modules() if isinstance(module, Adapter)}
    if given in ("RGB", "BGR") and taken - {given}:
        raise InputError(f"The mapper's image_format is {given}. Give the model that as its input_format.")


def dataset_names(loader_spec: Any, evaluators: Iterable[Any] = ()) -> list[str]:
    """The evaluators' `dataset_name`s, then the `dataset.names` in a loader's config."""
    names: list[Any] = []
    for evaluator in evaluators:
        if isinstance(evaluator, evaluation.DatasetEvaluators):
            names += dataset_names(None, evaluator._evaluators)
        names.append(getattr(evaluator, "dataset_name", None))
    node = loader_spec
    while isinstance(node, Mapping) and "dataset" in node:
        node = node["dataset"]
    if isinstance(node, Mapping) and "names" in node:
        given = build_child(node, "names", key_path(node))
        names += given if isinstance(given, list | tuple) else [given]
    return [name for name in names if isinstance(name, str) and name in MetadataCatalog]


def build_loader(call: Callable[..., Any], split: str, seed: int | None, takes_lists: bool) -> Any:
    """With a `seed`, the loader is the same whatever was built before it."""
    defaults: dict[str, Any] = {"collate_fn": None} if takes_lists else {}
    with nullcontext() if seed is None or seed < 0 else separate_rng(equal_seeds(derive_seed(seed, 2))):
        loader = call(training=split == "train", shuffle=split == "train", **defaults)
    if isinstance(loader, str) or not (hasattr(loader, "__iter__") or hasattr(loader, "__getitem__")):
        raise InputError(f"The {split} loader is an iterable of batches or its config, not {loader!r:.80}.")
    return loader


def build_task_loader(spec: Any, seed: int | None, place: int) -> Any:
    """The training loader of the task at `place`. Tasks on one dataset get different orders."""
    own_seed = None if seed is None or seed < 0 else derive_seed(seed, place)
    return build_loader(lazy_loader(spec), "train", own_seed, takes_lists=True)


def _source(split: str, calls: Mapping[str, Any]) -> str:
    return "test" if split == "val" and split not in calls else split
