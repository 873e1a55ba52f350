"""Send lambdas and closures to other processes."""

from typing import Any

import cloudpickle


class PicklableWrapper:
    """Stands in for `obj`, and is pickled with cloudpickle, which takes lambdas and local classes."""

    def __init__(self, obj: Any) -> None:
        self._obj: Any = obj._obj if isinstance(obj, PicklableWrapper) else obj

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._obj(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._obj, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (cloudpickle.dumps(self._obj),)


def _unpickle(data: bytes) -> PicklableWrapper:
    return PicklableWrapper(cloudpickle.loads(data))
