# /// script
# [tool.bisectbot]
# package = "torch-tensorrt"
# good = "2.3.0"
# bad = "2024-04-27"
# gpus = 1
# ///
"""`torch.export.load` raises a bare AssertionError on a program that `torch_tensorrt.save` wrote.

It comes from `deserialize_torch_artifact` in torch 2.4.0.dev20240427+cu121, and a later torch nightly fixed it.
Those builds have not been run. On an H100, with torch-tensorrt-rtx at git:90c4cf4f2a and at git:8903707b90 and
torch 2.11.0, the script passes.
"""

import torch
import torch_tensorrt

model = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.ReLU()).eval().cuda()
image = torch.rand(1, 3, 16, 16, device="cuda")
compiled = torch_tensorrt.compile(model, ir="dynamo", inputs=[image], min_block_size=1)
torch_tensorrt.save(compiled, "model.ep", output_format="exported_program", inputs=[image])
answer = torch.export.load("model.ep").module()(image)
answer = answer[0] if isinstance(answer, (list, tuple)) else answer
torch.testing.assert_close(answer, model(image), atol=1e-2, rtol=1e-2)
