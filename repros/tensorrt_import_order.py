# /// script
# [tool.bisectbot]
# bad = "2.6.0.dev20241008+cu124"
# gpus = 1
# ///
"""With torchao imported first, compiling an exported `interpolate` fails. No good build is known.

The error is "AssertionError: Expected aten.upsample_nearest2d.default to have CompositeImplicitAutograd kernel".
That nightly has not been run. On an H100, with torch-tensorrt-rtx at git:90c4cf4f2a and at git:8903707b90, torch 2.11.0
and torchao 0.17.0, the script passes.
"""

import torch
import torchao  # noqa: F401 (importing it before torch_tensorrt is the bug)

# isort: split
import torch_tensorrt


class Double(torch.nn.Module):
    def forward(self, image):
        return torch.nn.functional.interpolate(image, scale_factor=2.0, mode="nearest")


model, image = Double().eval().cuda(), torch.rand(1, 3, 8, 8, device="cuda")
compiled = torch_tensorrt.dynamo.compile(torch.export.export(model, (image,)), inputs=[image], min_block_size=1)
torch.testing.assert_close(compiled(image), model(image))
