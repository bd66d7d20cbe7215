# /// script
# dependencies = ["torch==2.11.0"]
#
# [tool.bisectbot]
# package = "torch-tensorrt-rtx"
# bad = "git:90c4cf4f2a"
# good = "git:8903707b90"
# pypi-only = true
# gpus = 1
# ///
"""With `accumulate=True`, an engine kept only one of the values for a repeated index. Answer: fixed by 949ed54881."""

import torch
import torch_tensorrt


class Histogram(torch.nn.Module):
    def forward(self, totals, bins, weights):
        return totals.relu().index_put((bins,), weights, accumulate=True)


model = Histogram()
inputs = (torch.ones(6).cuda(), torch.tensor([0, 2, 2, 2, 5]).cuda(), torch.arange(1.0, 6.0).cuda())
compiled = torch_tensorrt.dynamo.compile(torch.export.export(model, inputs), arg_inputs=list(inputs), min_block_size=1)
torch.testing.assert_close(compiled(*inputs), model(*inputs))
