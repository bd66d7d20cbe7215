# /// script
# dependencies = ["torch==2.5.1", "numpy==1.26.4"]
#
# [tool.bisectbot]
# good = "0.5.0"
# bad = "0.12.0"
# pypi-only = true
# ///
"""The low-bit optimizers left `torchao.prototype`. Answer: torchao 0.11.0.

From 0.13.0 on, torchao fails beside this torch for another reason, so `--bad 0.18.0` gives a range.
"""

import torch
from torchao.prototype.low_bit_optim import AdamW8bit

optimizer = AdamW8bit(torch.nn.Linear(4, 4).parameters())
assert len(optimizer.param_groups) == 1
