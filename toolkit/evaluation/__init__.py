"""Evaluators, scoring from files, and diagnostics. Scoring files never imports torch."""

from typing import TYPE_CHECKING

from toolkit.utils.lazy import lazy_exports

if TYPE_CHECKING:
    from .evaluator import DatasetEvaluator as DatasetEvaluator
    from .evaluator import DatasetEvaluators as DatasetEvaluators
    from .evaluator import inference_context as inference_context
    from .evaluator import inference_on_dataset as inference_on_dataset
    from .testing import print_csv_format as print_csv_format
    from .testing import verify_results as verify_results

__getattr__, __all__ = lazy_exports(
    __name__,
    {
        "evaluator": ["DatasetEvaluator", "DatasetEvaluators", "inference_context", "inference_on_dataset"],
        "testing": ["print_csv_format", "verify_results"],
    },
)
