"""float16 on a CPU that emulates it."""

import torch
from common import FIXED, mlp, run

model = mlp(384, 768, 384).eval()
model = model if FIXED else model.half()  # planted: emulated-dtype
with torch.no_grad():
    run(60, lambda step: model(torch.randn(192, 384).to(model[0].weight.dtype)))
