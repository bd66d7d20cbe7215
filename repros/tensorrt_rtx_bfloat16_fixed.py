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
"""Torch-TensorRT refused to build any bfloat16 engine for TensorRT-RTX. Answer: fixed by 788953671d."""

import torch
import torch_tensorrt


class ShiftedRelu(torch.nn.Module):
    def forward(self, batch):
        return (batch + batch).relu()


model, batch = ShiftedRelu(), torch.linspace(-1, 1, 24, device="cuda", dtype=torch.bfloat16).reshape(3, 8)
compiled = torch_tensorrt.dynamo.compile(
    torch.export.export(model, (batch,)),
    arg_inputs=[batch],
    enabled_precisions={torch.bfloat16},
    use_explicit_typing=False,
    min_block_size=1,
)
torch.testing.assert_close(compiled(batch), model(batch))
