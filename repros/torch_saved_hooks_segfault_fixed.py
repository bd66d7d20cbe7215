# /// script
# dependencies = ["numpy==1.26.4"]
#
# [tool.bisectbot]
# good = "2.8.0"
# bad = "2.3.1"
# pypi-only = true
# env = { PYTHONMALLOC = "debug" }
# ///
"""An unpack hook that ends its own scope makes autograd use a freed object. Answer: fixed in torch 2.5.0.

Python's debug allocator turns that into a crash on every run. To run this alone, set PYTHONMALLOC=debug.
"""

import gc

import torch
from torch.autograd.graph import saved_tensors_hooks


class EndsOnFirstUnpack:
    def __init__(self):
        self.scopes = [saved_tensors_hooks(self.pack, self.unpack)]
        self.scopes[0].__enter__()

    def pack(self, tensor):
        return tensor.detach()

    def unpack(self, tensor):
        if self.scopes and not hasattr(self, "ended"):
            self.ended = True
            self.scopes[0].__exit__(None, None, None)
        return tensor


for _ in range(25):
    x = torch.full((3,), 3.0, requires_grad=True)
    with saved_tensors_hooks(torch.Tensor.detach, torch.Tensor.detach):
        hooks = EndsOnFirstUnpack()
        (x * x).sum().backward()
    assert x.grad.eq(6).all()
    gc.collect()
