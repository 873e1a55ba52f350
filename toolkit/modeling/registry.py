"""The registries of those parts of a detector that a project brings, and that Detectron2 also has ready."""

from collections.abc import Collection
from typing import Any

from toolkit.utils.errors import UnknownNameError
from toolkit.utils.registry import Registry


class ProjectRegistry(Registry):
    """It starts empty. `absent` names Detectron2's own entries, so that asking for one gets advice."""

    def __init__(self, name: str, absent: Collection[str]) -> None:
        super().__init__(name)
        self._absent = absent

    def get(self, name: str) -> Any:
        if name in self._absent and name not in self:
            raise UnknownNameError(
                f"The config names {name!r}, but the toolkit has no complete detector, proposal generator or "
                f"ROI head. Name one that you add to {self.name}_REGISTRY, or wrap Detectron2's model in "
                "modeling.adapters.Detectron2Model."
            )
        return super().get(name)

    def build_part(self, cfg: Any, input_shape: Any) -> Any:
        """Build the entry that `cfg.MODEL` names in its section of this registry's name."""
        return self.get(cfg.MODEL[self.name].NAME)(cfg, input_shape)
