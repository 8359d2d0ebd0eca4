"""The result of one rule set on a batch of texts."""

from typing import NamedTuple

import numpy as np


class RuleEvaluation(NamedTuple):
    measurements: dict[str, np.ndarray]  # by attribute name, each document's value; NaN for 0 / 0
    violations: dict[str, np.ndarray]  # by drop reason and in rule order, a mask of the violating documents
