"""What to tell someone whose program stops at a name that the toolkit lacks."""

import re
import sys
from types import ModuleType, TracebackType

# The first pattern that is found in a full name gives its advice.
_ADVICE = {
    r"\.(ViT|SimpleFeaturePyramid|vit|MViT|mvit|SwinTransformer|swin|RegNet|regnet)\b": (
        "Take the network from timm or torchvision, and wrap it in a subclass of `modeling.Backbone`."
    ),
    r"(?i:rcnn|roi_?heads|proposal_?(generator|network)|rpn|retinanet|fcos|panoptic_?fpn)": (
        "It has the building blocks of detectors, but no complete detector, proposal generator or ROI head."
        " Copy that part into your project. Or install Detectron2, run without `toolkit run`, and wrap the"
        " network in `toolkit.modeling.adapters.Detectron2Model`."
    ),
    r"^toolkit\.export\b": "Export the network with `torch.export` or `torch.onnx`.",
    r"^toolkit\.tracking\b": "It has no trackers. Give the predictions to a tracking library.",
    r"^toolkit\.projects\.": "It has only some helpers of Detectron2's projects. Copy this into yours.",
}


def explain_absent_names() -> None:
    """Advise in the error itself where Python lets us, and otherwise after the traceback.

    Python words the errors about a module's attributes, so `hasattr` and `try: import` act as usual.
    """
    sys.meta_path.append(_LastFinder)
    previous = sys.excepthook

    def report(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        previous(kind, error, traceback)
        if advice := advice_on(error):
            print(f"\n{advice}", file=sys.stderr)

    sys.excepthook = report


class _LastFinder:
    """Python asks it for a module that no other finder has, and for a name that a package lacks."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        parent, _, own = name.rpartition(".")
        if name.startswith("toolkit.") and _listed_advice(name) and not hasattr(sys.modules[parent], own):
            # If it had the `name`, `from package import` would put an error of its own in its place.
            raise ModuleNotFoundError(_message(sys.modules[parent], own))


def advice_on(error: BaseException) -> str | None:
    """What is absent and what to use, if `error` is Python's own about a name in one of our modules."""
    parent, _, name = _missing_name(error).rpartition(".")
    module = sys.modules.get(parent)
    if module is None or module.__name__.partition(".")[0] != "toolkit":
        return None
    return _message(module, name)


def _listed_advice(name: str) -> str | None:
    return next((text for pattern, text in _ADVICE.items() if re.search(pattern, name)), None)


def _message(module: ModuleType, name: str) -> str:
    import difflib

    full = f"{module.__name__}.{name}"
    if (advice := _listed_advice(full)) is None:
        nearest = difflib.get_close_matches(name, getattr(module, "__all__", dir(module)))
        advice = f"The nearest names are: {', '.join(nearest)}." if nearest else "Copy it into your project."
    return (
        f"The toolkit has no `{full.removeprefix('toolkit.')}`. {advice}"
        " docs/migration.md lists what is absent, and what to use."
    )


def _missing_name(error: BaseException) -> str:
    if isinstance(error, ModuleNotFoundError):
        return error.name or ""
    if isinstance(error, ImportError) and (found := re.match(r"cannot import name '(\w+)'", str(error))):
        return f"{error.name}.{found[1]}"
    if isinstance(error, AttributeError) and isinstance(error.obj, ModuleType):
        return f"{error.obj.__name__}.{error.name}"
    return ""
