# /// script
# dependencies = ["numpy==1.26.4"]
#
# [tool.bisectbot]
# good = "2.8.0"
# bad = "2.3.1"
# pypi-only = true
# ///
"""Dynamo raises Unsupported on `__mro__` when an inner module calls the v2 `resize`. Answer: fixed in torch 2.6.0.

The first report used `torch._export.aot_compile`. Its first step, the trace, is enough and needs no compiler.
"""

import torch
from torchvision.transforms.v2 import functional


class Thumbnail(torch.nn.Module):
    def forward(self, picture):
        return functional.resize(picture, size=(4, 6))


class Pipeline(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.thumbnail = Thumbnail()

    def forward(self, channels_last):
        return self.thumbnail.forward(channels_last.permute(2, 0, 1))


photo = torch.rand(12, 18, 3)
with torch.no_grad():
    traced = torch._dynamo.export(Pipeline())(photo).graph_module
    assert traced(photo).shape == (3, 4, 6)
