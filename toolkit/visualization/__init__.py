"""Pictures of datasets and predictions, and the HTML report. Drawing arrays does not import torch."""

from toolkit.utils.lazy import lazy_exports

__getattr__, __all__ = lazy_exports(
    __name__,
    {
        "canvas": ["VisImage"],
        "masks": ["GenericMask"],
        "report": ["write_report"],
        "sheet": ["draw_batches", "draw_dataset", "draw_records"],
        "video": ["VideoVisualizer"],
        "visualizer": ["ColorMode", "Visualizer"],
    },
)
