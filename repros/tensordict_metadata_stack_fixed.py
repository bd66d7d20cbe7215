# /// script
# dependencies = ["torch==2.8.0", "numpy==1.26.4"]
#
# [tool.bisectbot]
# package = "tensordict-nightly"
# good = "2025.8.25"
# bad = "2025.7.15"
# pypi-only = true
# ///
"""Stacking turns one MetaData value into a list of copies. Answer: fixed in 2025.7.28."""

import torch
from tensordict import MetaData, TensorClass


class Reading(TensorClass):
    level: torch.Tensor
    unit: MetaData


readings = torch.stack([Reading(level=torch.ones(1), unit=MetaData("volt")) for _ in range(2)])
assert readings.unit == "volt", f"the unit is now {readings.unit!r}"
