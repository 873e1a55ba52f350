"""Print, flatten and check the `{task: {metric: value}}` dicts that evaluators return."""

import logging
from collections.abc import Mapping
from typing import Any

from toolkit.evaluation.text import headline_metrics

logger = logging.getLogger(__name__)


def flatten_results_dict(results: Mapping[str, Any]) -> dict[str, Any]:
    """Turn `{"bbox": {"AP": 1}}` into `{"bbox/AP": 1}`, at any depth."""
    flat = {}
    for name, value in results.items():
        if isinstance(value, Mapping):
            flat.update({f"{name}/{key}": leaf for key, leaf in flatten_results_dict(value).items()})
        else:
            flat[name] = value
    return flat


def print_csv_format(results: Mapping[str, Any]) -> None:
    """Log each task's headline metrics as comma-separated lines, ready to paste into a spreadsheet."""
    for task, metrics in results.items():
        if not isinstance(metrics, Mapping):
            logger.info("copypaste: %s=%s", task, metrics)
            continue
        if any(isinstance(value, Mapping) for value in metrics.values()):
            print_csv_format({f"{task}/{name}": value for name, value in metrics.items()})
            continue
        shown = headline_metrics(metrics)
        for line in (
            f"Task: {task}",
            ",".join(map(str, shown)),
            ",".join(f"{value:.4f}" for value in shown.values()),
        ):
            logger.info("copypaste: %s", line)


def verify_results(cfg: Any, results: Mapping[str, Any]) -> bool:
    """Check `results` against `cfg.TEST.EXPECTED_RESULTS`, rows of (task, metric, value, tolerance).

    Returns True if all hold. Otherwise the process exits with a failing status, naming those that do not.
    """
    failures = []
    for task, metric, expected, tolerance in cfg.TEST.EXPECTED_RESULTS:
        actual = results.get(task, {}).get(metric)
        if actual is None or not abs(actual - expected) <= tolerance:
            failures.append(f"{task}/{metric} is {actual}, but should be within {tolerance} of {expected}.")
    if failures:
        raise SystemExit("\n".join(failures))
    return True
