"""The protocol of augmentations: random policies that each choose a deterministic `Transform`."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, TypeVar

import numpy as np
from fvcore.transforms import NoOpTransform, Transform, TransformList

from toolkit.data.transforms.fusion import PendingBoxes, PendingImage, Source, StandIn
from toolkit.data.transforms.libraries import Run, library_runner, run_on
from toolkit.data.transforms.mirroring import FlipIndices
from toolkit.utils.errors import InputError

__all__ = [
    "AugInput",
    "Augmentation",
    "AugmentationList",
    "RandomApply",
    "RandomChoice",
    "StandardAugInput",
    "Transform",
    "TransformGen",
    "TransformList",
    "apply_augmentations",
    "apply_transform_gens",
    "shape_only",
]

_Method = TypeVar("_Method", bound=Callable)
_KINDS: dict[str, Any] = {"image": "image", "sem_seg": "labels"}
_RULES = {"image": "apply_image", "sem_seg": "apply_segmentation", "boxes": "apply_box"}


def shape_only(get_transform: _Method) -> _Method:
    """Declare that a `get_transform` reads nothing of `image` but its `shape`.

    The transforms before and after it can then be fused, since no pixels are needed in between.
    """
    get_transform.shape_only = True  # type: ignore[attr-defined]
    return get_transform


class _Deferred:
    """An attribute of an `AugInput` while it waits for transforms. Reading it carries them out."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, aug_input: "AugInput | None", owner: type) -> Any:
        if aug_input is None or self._name not in (aug_input._pending or ()):
            return None
        value = aug_input.__dict__[self._name] = aug_input._pending.pop(self._name).render()  # type: ignore[union-attr]
        return value


class AugInput:
    """What augmentations look at and change. Subclass it and extend `transform` to carry more.

    Args:
        image: (H, W) or (H, W, C), uint8 or floating point. A `StandIn` becomes pixels in `fused`.
        boxes: (N, 4) as x1, y1, x2, y2.
        sem_seg: (H, W) labels.
        draw_sample: gives another `Sample` of the dataset, for the augmentations that mix images.

    Attributes:
        image_format, keypoint_hflip_indices: the mapper's. A chosen transform that tells red from blue
            gives its BGR version by a method `for_bgr`.
        find_boxes: from the transforms so far and the image's size to the objects' boxes. Unlike `boxes`,
            they include what mixing has added.
        normalised: whether another library's pipeline has taken the pixels off the scale of 0 to 255.
    """

    # With these, a subclass need not call `__init__`.
    image: Any = _Deferred()
    boxes: Any = _Deferred()
    sem_seg: Any = _Deferred()
    # While transforms are being fused, the attributes that wait for some.
    _pending: dict[str, Any] | None = None
    draw_sample: Callable[[], Any] | None = None
    image_format: str | None = None
    keypoint_hflip_indices: FlipIndices = None
    find_boxes: Callable[[TransformList, tuple[int, int]], np.ndarray] | None = None
    normalised = False
    _done: tuple[Transform, ...] = ()

    def __init__(
        self,
        image: Source,
        *,
        boxes: np.ndarray | None = None,
        sem_seg: np.ndarray | None = None,
        draw_sample: Callable[[], Any] | None = None,
    ) -> None:
        if not isinstance(image, Source):
            raise InputError(f"Augmentations take the image as a NumPy array, not {type(image).__name__}.")
        if image.ndim not in (2, 3) or image.dtype.char in "bhHiIlLqQ":
            raise InputError(
                f"An image is (H, W) or (H, W, C) in uint8 or floats, not {image.shape} in {image.dtype}."
            )
        self.image, self.boxes, self.sem_seg = image, boxes, sem_seg
        self.draw_sample = draw_sample

    def transform(self, tfm: Transform) -> None:
        """Replace each attribute with its transformed value."""
        if (waiting := self._pending) is None:
            with self.fused():
                return AugInput.transform(self, tfm)
        if self.find_boxes is not None:
            self._done += (tfm,)
        for name, rule in _RULES.items():
            if self.__dict__.get(name, waiting.get(name)) is not None:
                self.pending(name).add(tfm)
            elif (value := getattr(self, name)) is not None:
                # A subclass has made it a property.
                setattr(self, name, getattr(tfm, rule)(value))

    def object_boxes(self) -> np.ndarray:
        """The float64 (N, 4) boxes of the objects at this point, as far as they are known."""
        if self.find_boxes is not None:
            return self.find_boxes(TransformList([*self._done]), self.image.shape[:2])
        return np.array(() if self.boxes is None else self.boxes, np.float64).reshape(-1, 4)

    @contextmanager
    def fused(self) -> Iterator[None]:
        """Within this `with` block, an attribute is computed only when it is read."""
        if self._pending is not None:
            yield
            return
        self._pending = {}
        if isinstance(self.__dict__.get("image"), StandIn):
            self.pending("image")
        try:
            yield
        finally:
            # Nothing may be left waiting on the caller's arrays, which may change from here on.
            pending, self._pending = self._pending, None
            for name in pending.keys() - self.__dict__.keys():
                self.__dict__[name] = pending[name].render()

    def pending(self, name: str) -> Any:
        """Within `fused`, an attribute together with the transforms that it waits for."""
        own = self.__dict__
        pending: Any = self._pending
        if name in own:
            value = own.pop(name)
            pending[name] = PendingBoxes(value) if name == "boxes" else PendingImage(value, _KINDS[name])
        return pending[name]

    def apply_augmentations(self, augmentations: "Iterable[Augmentation | Transform]") -> TransformList:
        return AugmentationList(augmentations)(self)

    def __copy__(self) -> "AugInput":
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__, _pending=None)
        # The arrays are shared, but not the record of what is to happen to them.
        twin.image, twin.boxes, twin.sem_seg = self.image, self.boxes, self.sem_seg
        return twin


class Augmentation:
    """A policy that looks at a sample and chooses a `Transform` for it.

    A subclass defines `get_transform`. Its parameters name the attributes of the `AugInput` that it needs,
    unless `input_args` names them.
    """

    input_args: tuple[str, ...] | None = None

    def get_transform(self, *args: Any, **kwargs: Any) -> Transform:
        """Choose a transform, drawing from NumPy's global generator. This changes nothing."""
        raise NotImplementedError(f"{type(self).__name__} defines no get_transform. Call it on an AugInput.")

    def __call__(self, aug_input: Any) -> Transform:
        """Transform `aug_input` in place, and return the transform, to be applied to other data."""
        if (names := self.input_args) is None:
            names = self.input_args = self._find_input_args()
        transform = self.get_transform(*[self._read_input(aug_input, name) for name in names])
        if not isinstance(transform, Transform):
            raise TypeError(
                f"{type(self).__name__}.get_transform must return a Transform, not {transform!r}."
            )
        if getattr(aug_input, "image_format", None) == "BGR" and hasattr(transform, "for_bgr"):
            transform = transform.for_bgr()
        aug_input.transform(transform)
        return transform

    def _init(self, params: Mapping[str, Any] | None = None) -> None:
        """Keep a constructor's arguments as attributes: `self._init(locals())`."""
        for name, value in (params or {}).items():
            if name != "self" and name[0] != "_":
                setattr(self, name, value)

    def _rand_range(self, low: float = 1.0, high: float | None = None, size: Any = None) -> Any:
        """Uniform draws from [low, high), or from [0, low) if there is no `high`."""
        start, stop = (0.0, low) if high is None else (low, high)
        return np.random.uniform(start, stop, () if size is None else size)

    def _find_input_args(self) -> tuple[str, ...]:
        parameters = inspect.signature(self.get_transform).parameters.values()
        if len(parameters) == 1 or type(self).get_transform is Augmentation.get_transform:
            return ("image",)
        if any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in parameters):
            raise TypeError(
                f"{type(self).__name__}.get_transform takes a variable number of arguments. "
                "Set `input_args` to the names of the attributes that it needs."
            )
        return tuple(parameter.name for parameter in parameters)

    def _read_input(self, aug_input: Any, name: str) -> Any:
        waiting = name == "image" and isinstance(aug_input, AugInput) and aug_input._pending
        if waiting and name in waiting and hasattr(self.get_transform, "shape_only"):
            return aug_input.pending(name)
        try:
            return getattr(aug_input, name)
        except AttributeError as error:
            raise AttributeError(
                f"{type(self).__name__} needs the attribute {name!r}, which {type(aug_input).__name__} lacks."
            ) from error

    def __repr__(self) -> str:
        """The constructor's call, as far as its arguments were kept as attributes and are not defaults."""
        kept = {
            name: getattr(self, name)
            for name, parameter in inspect.signature(type(self)).parameters.items()
            if getattr(self, name, parameter.default) is not parameter.default
        }
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in kept.items())})"


class _Fixed(Augmentation):
    """The policy of always choosing one transform."""

    def __init__(self, transform: Transform) -> None:
        self.transform = transform

    def get_transform(self, image: Any) -> Transform:
        return self.transform

    def __call__(self, aug_input: Any) -> Transform:
        aug_input.transform(self.transform)
        return self.transform

    def __repr__(self) -> str:
        return repr(self.transform)


class _FromLibrary(Augmentation):
    """A pipeline or a single transform of albumentations or torchvision."""

    def __init__(self, pipeline: Any, run: Run) -> None:
        self.pipeline, self._run = pipeline, run

    def __call__(self, aug_input: Any) -> Transform:
        return run_on(self._run, self.pipeline, aug_input)

    def __repr__(self) -> str:
        return repr(self.pipeline)


def as_steps(augmentations: Any) -> list[Any]:
    """A list of augmentations. A library's pipeline is one, since its options hold for all of its steps."""
    return [augmentations] if library_runner(augmentations) else [*augmentations]


def _transform_to_aug(policy: Any) -> Augmentation:
    """An augmentation from an augmentation, a transform, another library's pipeline, or a list of them."""
    if isinstance(policy, Augmentation):
        return policy
    if isinstance(policy, Transform):
        return _Fixed(policy)
    if run := library_runner(policy):
        return _FromLibrary(policy, run)
    if isinstance(policy, Sequence) and not isinstance(policy, str):
        return AugmentationList(policy)
    raise TypeError(
        f"{policy!r} is neither an Augmentation nor a Transform, of toolkit, albumentations or "
        "torchvision.transforms.v2."
    )


class AugmentationList(Augmentation):
    """Apply augmentations or transforms in turn. Each sees what the one before it left.

    A resize and the flips, crops and pads around it run as one pass, with the same result as running them in
    turn. A crop by itself gives a view of its input.
    """

    def __init__(self, augs: Iterable[Augmentation | Transform]) -> None:
        self.augs = [_transform_to_aug(aug) for aug in as_steps(augs)]

    def __call__(self, aug_input: Any) -> TransformList:
        begins = isinstance(aug_input, AugInput) and aug_input._pending is None
        with aug_input.fused() if begins else nullcontext():
            return TransformList([aug(aug_input) for aug in self.augs])

    def __repr__(self) -> str:
        return f"AugmentationList{self.augs}"


class RandomApply(Augmentation):
    """Apply an augmentation, a transform or a list of them with probability `prob`."""

    def __init__(self, tfm_or_aug: Any, prob: float = 0.5) -> None:
        self.aug, self.prob = _transform_to_aug(tfm_or_aug), checked_probability(prob)

    def get_transform(self, *args: Any) -> Transform:
        return self.aug.get_transform(*args) if self._rand_range() < self.prob else NoOpTransform()

    def __call__(self, aug_input: Any) -> Transform:
        return self.aug(aug_input) if self._rand_range() < self.prob else NoOpTransform()

    def __repr__(self) -> str:
        return f"RandomApply({self.aug}, prob={self.prob})"


class RandomChoice(Augmentation):
    """Apply one of `choices` (augmentations, transforms or lists of them), in proportion to `weights`."""

    def __init__(self, choices: Iterable[Any], weights: Sequence[float] | None = None) -> None:
        self.choices = [_transform_to_aug(choice) for choice in choices]
        self.weights = None if weights is None else list(weights)
        shares = np.array([1] * len(self.choices) if self.weights is None else self.weights, np.float64)
        if len(shares) != len(self.choices) or not (shares >= 0).all() or not 0 < shares.sum() < np.inf:
            raise InputError(
                f"RandomChoice needs choices, and a weight of 0 or more for each, not {weights}."
            )
        self._bounds = shares.cumsum()[:-1] / shares.sum()

    def get_transform(self, *args: Any) -> Transform:
        return self._choose().get_transform(*args)

    def __call__(self, aug_input: Any) -> Transform:
        return self._choose()(aug_input)

    def _choose(self) -> Augmentation:
        return self.choices[self._bounds.searchsorted(np.random.random(), "right")]


def checked_probability(prob: float) -> float:
    if not 0 <= prob <= 1:
        raise InputError(f"A probability is between 0 and 1, not {prob}.")
    return prob


def apply_augmentations(
    augmentations: Iterable[Augmentation | Transform], inputs: Any
) -> tuple[Any, TransformList]:
    """Augment an image or an `AugInput`. Returns the new image or that same input, and the transforms."""
    aug_input = AugInput(inputs) if isinstance(inputs, np.ndarray) else inputs
    transforms = AugmentationList(augmentations)(aug_input)
    return (inputs if aug_input is inputs else aug_input.image), transforms


TransformGen = Augmentation
StandardAugInput = AugInput
apply_transform_gens = apply_augmentations
