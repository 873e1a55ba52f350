"""Match a backbone's weights to a model that holds that backbone under a prefix, in Caffe2's names too."""

import re
from collections.abc import Mapping
from typing import Any

from toolkit.utils.errors import InputError

_LAYERS = {
    r"(?:res_)?conv1": "stem.conv1",
    r"(res\d)_(\d+)_branch1": r"\1.\2.shortcut",
    r"(res\d)_(\d+)_branch2a": r"\1.\2.conv1",
    r"(res\d)_(\d+)_branch2b": r"\1.\2.conv2",
    r"(res\d)_(\d+)_branch2c": r"\1.\2.conv3",
    r"fpn_inner_res(\d)_\d+_sum(?:_lateral)?": r"fpn_lateral\1",
    r"fpn_res(\d)_\d+_sum": r"fpn_output\1",
    r"pred": "linear",
}
_PARAMETERS = {
    r"w": "weight",
    r"b": "bias",
    r"[bg]n_(?:s|gamma)": "norm.weight",
    r"[bg]n_(?:b|beta)": "norm.bias",
    r"bn_(?:rm|running_mean)": "norm.running_mean",
    r"bn_(?:riv|running_var)": "norm.running_var",
}


def has_caffe2_names(weights: Mapping[str, Any]) -> bool:
    """Whether these are the weights of a ResNet from Caffe2, whose first convolution has this name."""
    return "conv1_w" in weights


def _from_caffe2(name: str) -> str:
    """The name here of a weight of Caffe2's ResNet or FPN. Any other name stays."""
    for layer, new_layer in _LAYERS.items():
        if found := re.match(f"{layer}_", name):
            for parameter, new_parameter in _PARAMETERS.items():
                if re.fullmatch(parameter, name[found.end() :]):
                    return f"{found.expand(new_layer)}.{new_parameter}"
    return name


def align_and_update_state_dicts(
    model_state_dict: Mapping[str, Any], ckpt_state_dict: Mapping[str, Any], c2_conversion: bool = True
) -> dict[str, Any]:
    """Give each weight the name of the model's key that ends with it, such as `backbone.stem.weight` for
    `stem.weight`. The longest match wins. Weights that match no key of their shape keep their name.

    With `c2_conversion`, Caffe2's names for a ResNet and an FPN are translated first.
    """
    if c2_conversion:
        ckpt_state_dict = {_from_caffe2(name): weight for name, weight in ckpt_state_dict.items()}
    new_names: dict[str, str] = {}
    for key, tensor in model_state_dict.items():
        parts = key.split(".")
        endings = (".".join(parts[start:]) for start in range(len(parts)))
        match = next((ending for ending in endings if ending in ckpt_state_dict), None)
        if match is None or tuple(ckpt_state_dict[match].shape) != tuple(tensor.shape):
            continue
        if new_names.setdefault(match, key) != key:
            raise InputError(f"The weight {match!r} fits both {new_names[match]!r} and {key!r}. Rename it.")
    return {new_names.get(name, name): weight for name, weight in ckpt_state_dict.items()}
