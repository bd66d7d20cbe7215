# /// script
# [tool.bisectbot]
# good = "2.7.0"
# bad = "2.9.0.dev20250706+cu128"
# fail-on = "ScaleMode is illegal"
# gpus = 1
# ///
"""TensorRT cannot build a ResNet-18 that modelopt quantized to INT8. It logs the cause, and a bare assert follows.

Random weights and calibration data stand in for the first report's downloads.
Those builds have not been run. On an H100, with torch-tensorrt-rtx, torch 2.11.0 and nvidia-modelopt 0.43.0, the
script quantizes and exports, and then fails without that message: git:90c4cf4f2a refuses INT8 activations on
TensorRT-RTX, and at git:8903707b90 the engine does not build.
"""

import modelopt.torch.quantization as mtq
import torch
import torch_tensorrt
import torchvision
from modelopt.torch.quantization.utils import export_torch_mode

torch.manual_seed(0)
model = torchvision.models.resnet18(weights=None, num_classes=10).eval().cuda()
batches = torch.rand(4, 8, 3, 32, 32, device="cuda")


def calibrate(quantized):
    for batch in batches:
        quantized(batch)


mtq.quantize(model, mtq.INT8_DEFAULT_CFG, forward_loop=calibrate)
with torch.no_grad(), export_torch_mode():
    program = torch.export.export(model, (batches[0],), strict=False)
    # From 2.10, explicit typing is the default, and it refuses `enabled_precisions`.
    compiled = torch_tensorrt.dynamo.compile(
        program, inputs=[batches[0]], enabled_precisions={torch.int8}, use_explicit_typing=False, min_block_size=1
    )
    assert compiled(batches[0]).shape == (8, 10)
