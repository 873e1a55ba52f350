"""Turn a config to tiles. A run that trained on them keeps their size under the key `trained_tile`."""

from collections.abc import Mapping
from typing import Any

from toolkit.config import LazyCall as L
from toolkit.data.transforms import RandomTile
from toolkit.engine.state.run_config import plain
from toolkit.modeling.tiles import TiledDetector
from toolkit.utils.errors import InputError

_KEY = "trained_tile"
_LEAST_VISIBLE = 0.1


def train_on_tiles(cfg: Any, tile: int) -> None:
    """Cut a tile from each training image before the other augmentations."""
    mapper = _mapper(cfg, "train")
    if cfg.get(_KEY):
        mapper.augmentations[0].size = tile
    else:
        # Resolved, since augmentations may refer to these by their places.
        tested = _mapper(cfg, "test")
        tested.augmentations = plain(tested.augmentations, resolve=True)
        mapper.augmentations = [L(RandomTile)(size=tile), *plain(mapper.augmentations, resolve=True)]
        mapper.min_visible_share = mapper.get("min_visible_share") or _LEAST_VISIBLE
    cfg[_KEY] = tile


def predict_on_tiles(cfg: Any, tile: int | None) -> None:
    """Have a TiledDetector do the test mapper's resizing. None is the size of training, and 0 is no tiles."""
    if not (tile := cfg.get(_KEY) if tile is None else tile):
        return
    if cfg.get("tta") is not None:
        raise InputError("Tiles take the place of the config's `tta`. Give tta=null, or --tile 0.")
    mapper = _mapper(cfg, "test")
    cfg.tta = L(TiledDetector)(tile=tile, mapper=plain(mapper, resolve=True))
    mapper.augmentations = []


def _mapper(cfg: Any, split: str) -> Any:
    mapper = ((cfg.get("dataloader") or {}).get(split) or {}).get("mapper")
    if not isinstance(mapper, Mapping) or "augmentations" not in mapper:
        raise InputError(f"--tile changes dataloader.{split}.mapper.augmentations, which this config lacks.")
    return mapper
