# /// script
# dependencies = ["torch==2.8.0", "numpy==1.26.4"]
#
# [tool.bisectbot]
# package = "tensordict-nightly"
# good = "2025.2.5"
# bad = "2025.3.16"
# pypi-only = true
# ///
"""`to_dict` raises a TypeError on a stack whose rows hold different strings. Answer: 2025.2.21."""

import torch
from tensordict import NonTensorData, TensorDict

colours = ["red", "green", "blue"]
batch = torch.stack([TensorDict({"weight": torch.ones(()), "colour": NonTensorData(one)}, []) for one in colours])
assert list(batch.to_dict()["colour"]) == colours
