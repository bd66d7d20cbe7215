# /// script
# dependencies = ["numpy==1.26.4"]
#
# [tool.bisectbot]
# good = "2.8.0"
# bad = "2.3.1"
# pypi-only = true
# ///
"""Non-strict export raises a TypeError when `forward` slices a ModuleList. Answer: fixed in torch 2.6.0."""

import torch


class AllButLast(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.ModuleList([torch.nn.Linear(2, 2) for _ in range(3)])

    def forward(self, x):
        for layer in self.layers[:-1]:
            x = layer(x)
        return x


model, sample = AllButLast(), torch.eye(2)
exported = torch.export.export(model, (sample,), strict=False)
assert torch.allclose(exported.module()(sample), model(sample))
