"""What a user can declare about predictions where their files leave it open."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields

from toolkit.utils.errors import InputError, unknown_name
from toolkit.utils.lazy import LazyLogger

logger = LazyLogger(__name__)


def _option(*choices: str, meaning: str = "") -> str:
    return field(default="", metadata={"choices": choices, "help": meaning or f"{', '.join(choices)}."})


@dataclass(frozen=True, eq=False, repr=False)
class Pairing:
    """The options that docs/evaluation.md describes. One that is empty is left to the evidence."""

    images: str = _option("ids", "names")
    classes: str = _option("ids", "from-0", "from-1", "without-first", "ids-minus-1", "coco", "any")
    names: str = _option(meaning="the model's classes, as a file or with commas between them.")
    unknown: str = _option("skip")
    columns: str = _option("score-last", "score-second", "score-track")
    keypoints: str = _option("none", "xy", "xyv")
    box: str = _option("xywh", "xyxy", "cxcywh")
    coordinates: str = _option("pixels", "fractions")
    doubts: str = _option("warn")

    @classmethod
    def of(cls, options: Mapping[str, str] | None) -> "Pairing":
        """From a user's options, which may also hold those of a format."""
        given = {key: str(value) for key, value in (options or {}).items() if key in OPTIONS}
        for option in fields(cls):
            choices = option.metadata["choices"]
            if choices and given.get(option.name, choices[0]) not in choices:
                raise unknown_name(f"value of the option {option.name}", given[option.name], choices)
        return cls(**given)

    def only(self, title: str, *keys: str) -> "Pairing":
        """Itself, if no option is set but the `keys` that apply to predictions of the format `title`."""
        for key in OPTIONS:
            if getattr(self, key) and key not in keys:
                raise InputError(f"The option {key} does not apply to {title}. These do: {', '.join(keys)}.")
        return self

    def doubt(self, source: str, message: str, *, refuse: bool = True) -> None:
        """Say that predictions can be read as they stand, but that the evidence is against it."""
        if refuse and not self.doubts:
            raise InputError(f"{source}: {message}")
        logger.warning("%s: %s", source, message)


OPTIONS = {option.name: option.metadata["help"] for option in fields(Pairing)}


def flag(*settings: str) -> str:
    """How a message names options such as "classes=from-1"."""
    return " ".join(f"--pred-option {setting}" for setting in settings)


IN_PYTHON = "In Python these are pred_options=, or options= of read_predictions."
