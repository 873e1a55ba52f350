"""Other libraries' detectors as models that take our loader's batches and feed our evaluators.

Each takes a list of dicts. In training mode it returns a dict of losses; otherwise one
`{"instances": Instances}` for each image, at the size that the dict's "height" and "width" give.
"""

from toolkit.modeling.adapters.detectron2 import Detectron2Model, share_catalogs
from toolkit.modeling.adapters.huggingface import HuggingFaceDetector
from toolkit.modeling.adapters.torchvision import TorchvisionDetector

__all__ = ["Detectron2Model", "HuggingFaceDetector", "TorchvisionDetector", "share_catalogs"]
