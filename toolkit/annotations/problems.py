"""What is wrong with a dataset: raised at once by default, or collected for `toolkit check`."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Problem:
    """One finding.

    Attributes:
        severity: an error stops the dataset from loading. A warning was repaired or is only suspicious.
        kind: a short stable name to group by, such as "missing-image".
        record: such as "annotation 812". Empty when it is about the whole file.
        message: a sentence that names the record, and the remedy where there is one.
    """

    severity: Literal["error", "warning"]
    kind: str
    record: str
    message: str
