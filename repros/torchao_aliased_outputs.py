# /// script
# dependencies = ["torch==2.11.0"]
#
# [tool.bisectbot]
# bad = "0.17.0"
# pypi-only = true
# ///
"""`torch.compile` refuses a quantized model whose two outputs are views of one tensor. No good build is known.

It raises BackendCompilerFailed around an AssertionError about tensor subclasses. The first report was of torchao
0.7.0 on NGC's torch 2.5.0a0+b465a5843b.nv24.9.
"""

import torch
from torchao import quantization


class TwoViews(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.project = torch.nn.Linear(32, 32, dtype=torch.bfloat16)

    def forward(self, x):
        residual = x + self.project(x)
        return residual.view(-1), residual.view(2, -1)


names = ("Int8DynamicActivationInt8WeightConfig", "int8_dynamic_activation_int8_weight")
recipe = next(getattr(quantization, name) for name in names if hasattr(quantization, name))
model = TwoViews()
quantization.quantize_(model, recipe())
batch = torch.ones(24, 32, dtype=torch.bfloat16, requires_grad=True)
flat, halves = torch.compile(model, backend="aot_eager")(batch)
assert flat.equal(halves.flatten())
