# /// script
# dependencies = ["torch==2.8.0", "numpy==1.26.4"]
#
# [tool.bisectbot]
# good = "0.5.0"
# bad = "0.17.0"
# pypi-only = true
# ///
"""Code written for torchao's function-style recipes stopped importing. Answer: torchao 0.16.0."""

import torch
from torchao.quantization import int8_weight_only, quantize_

layer = torch.nn.Sequential(torch.nn.Linear(16, 8))
batch = torch.linspace(0, 1, 48).reshape(3, 16)
exact = layer(batch)
quantize_(layer, int8_weight_only())
assert (layer(batch) - exact).abs().max() < 0.05
