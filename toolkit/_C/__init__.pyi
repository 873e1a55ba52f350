from . import cells as cells
from . import cpu as cpu
from . import cuda as cuda
from . import drawing as drawing
from . import image as image
from . import jpeg as jpeg
from . import json as json
from . import label_files as label_files
from . import labels as labels
from . import masks as masks
from . import objects as objects
from . import png as png
from . import predictions as predictions
from . import scoring as scoring

with_cuda: bool

def get_compiler_version() -> str: ...
def get_cuda_version() -> str: ...
def has_cuda() -> bool: ...
def vector_path() -> str: ...
