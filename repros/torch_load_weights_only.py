# /// script
# dependencies = ["numpy==1.26.4"]
#
# [tool.bisectbot]
# good = "2.3.1"
# bad = "2.8.0"
# pypi-only = true
# ///
"""A checkpoint with a plain Python object in it no longer loads by default. Answer: torch 2.6.0."""

from fractions import Fraction

import torch

torch.save({"dropout": Fraction(1, 10), "bias": torch.zeros(3)}, "checkpoint.pt")
assert torch.load("checkpoint.pt")["dropout"] == Fraction(1, 10)
