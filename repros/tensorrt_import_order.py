# /// script
# [tool.bisectbot]
# bad = "2.6.0.dev20241008+cu124"
# gpus = 1
# ///
"""With torchao imported first, compiling an exported `interpolate` fails. No good build is known.

The error is "AssertionError: Expected aten.upsample_nearest2d.default to have CompositeImplicitAutograd kernel".
It needs TensorRT on an NVIDIA GPU, and PyTorch's nightly index. It has not been run there.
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
