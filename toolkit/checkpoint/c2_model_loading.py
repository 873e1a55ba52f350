"""Match a backbone's weights to a model that holds that backbone under a prefix."""

from collections.abc import Mapping
from typing import Any

from toolkit.utils.errors import InputError


def align_and_update_state_dicts(
    model_state_dict: Mapping[str, Any], ckpt_state_dict: Mapping[str, Any], c2_conversion: bool = False
) -> dict[str, Any]:
    """Give each weight the name of the model's key that ends with it, such as `backbone.stem.weight` for
    `stem.weight`. The longest match wins. Weights that match no key of their shape keep their name."""
    if c2_conversion:
        raise InputError("Caffe2's names are not converted. Load and save the weights with Detectron2 once.")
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
