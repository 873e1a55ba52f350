from . import cpu as cpu

with_cuda: bool
compiler: str

def vector_path() -> str: ...
