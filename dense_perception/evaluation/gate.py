"""Thresholds on a report's metrics (`--require`), for use in CI."""

import operator
import re
from typing import NamedTuple

from ..core.errors import InputError
from .metric_accumulator import CLASSICAL, Scores

COMPARISON_OPERATORS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
REQUIREMENT_PATTERN = re.compile(r"(?:([^:<>]*):)?([^:<>]+)([<>]=?)\s*(-?(?:\d+\.?\d*|\.\d+))\s*%?\s*")


class Requirement(NamedTuple):
    text: str
    section: str
    metric: str
    comparison: str
    limit: float

    @classmethod
    def parse(cls, text: str) -> "Requirement":
        if not (match := REQUIREMENT_PATTERN.fullmatch(text)):
            raise InputError(
                f"--require is {text!r}, and must be like 'density > 80' or 'flow: photometric error < 4.5'"
            )
        return cls(text, _normalise_name(match[1] or ""), _normalise_name(match[2]), match[3], float(match[4]))

    def find_violations(self, scores: Scores) -> list[str]:
        """Return one message per violation. Classical baselines are exempt, and an unmeasured metric is a violation."""
        matches = [
            (section, metric, values)
            for section, metrics in scores.items()
            for metric, values in metrics.items()
            if self.section in _normalise_name(section) and self.metric == _normalise_name(metric)
        ]
        if not matches:
            available = ", ".join(dict.fromkeys(metric for metrics in scores.values() for metric in metrics))
            return [f"{self.text!r} names no metric of this report, which has {available}"]
        return [
            f"{section}: {metric} of {method} is {'unknown' if value is None else value}, which breaks {self.text!r}"
            for section, metric, values in matches
            for method, value in values.items()
            if method != CLASSICAL and (value is None or not COMPARISON_OPERATORS[self.comparison](value, self.limit))
        ]


def _normalise_name(name: str) -> str:
    """Convert `name` to lower case and remove its unit."""
    return " ".join(re.sub(r"\((m|ms|px|deg|deg/s|m/s)\)|%", "", name.lower()).split())
