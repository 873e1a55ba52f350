"""What to tell someone whose script stops at a name that the toolkit lacks."""

import difflib
import functools
import re
import sys
from types import ModuleType, TracebackType

# The first pattern that is found in a full name gives its advice.
_ADVICE = {
    r"\.(ViT|SimpleFeaturePyramid|vit|MViT|mvit|SwinTransformer|swin|RegNet|regnet)\b": (
        "Take the network from timm or torchvision, and wrap it in a subclass of `modeling.Backbone`."
    ),
    r"RCNN|rcnn|ROI_?[A-Z_]*H(eads|EAD)|roi_heads|(?i:proposal|rpn|retinanet|fcos|panoptic_?fpn)|_head\b": (
        "It has the building blocks of detectors, but no complete detector, proposal generator or ROI head."
        " Copy that part into your project. Or install Detectron2, run without `toolkit run`, and wrap the"
        " network in `toolkit.modeling.Detectron2Model`."
    ),
    r"\.export\b": "Export the network with `torch.export` or `torch.onnx`.",
    r"\.tracking\b": "It has no trackers. Give the predictions to a tracking library.",
    r"\.projects\.": "Of Detectron2's projects it has only some helpers. Copy this one into your project.",
}


@functools.cache
def explain_absent_names() -> None:
    """Follow the traceback of such an error with advice. Code that catches it sees Python's own."""
    previous = sys.excepthook

    def report(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        previous(kind, error, traceback)
        if advice := advice_on(error):
            print(f"\ntoolkit run: {advice}", file=sys.stderr)

    sys.excepthook = report


def advice_on(error: BaseException) -> str | None:
    """What is absent and what to use, if `error` is about a name in one of our modules."""
    parent, _, name = _missing_name(error).rpartition(".")
    module = sys.modules.get(parent)
    if module is None or module.__name__.partition(".")[0] != "toolkit":
        return None
    full = f"{module.__name__}.{name}"
    advice = next((text for pattern, text in _ADVICE.items() if re.search(pattern, full)), None)
    if advice is None:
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
