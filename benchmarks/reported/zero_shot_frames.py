"""The same class prompts are encoded again for each frame (roboflow/inference#892)."""

import sys
import time

import torch
from torch import nn
from torch.nn import functional as F

FIXED = "--fixed" in sys.argv
torch.manual_seed(0)


class TwoTowers(nn.Module):
    def __init__(self):
        super().__init__()
        self.vision = nn.Sequential(
            nn.Conv2d(3, 32, 5, 2),
            nn.GELU(),
            nn.Conv2d(32, 96, 3, 2),
            nn.GELU(),
            nn.Conv2d(96, 128, 3, 2),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
        )
        self.words = nn.Embedding(3000, 128)
        self.text = nn.TransformerEncoder(nn.TransformerEncoderLayer(128, 4, 512, batch_first=True), 3)

    def embed_image(self, image):
        return F.normalize(self.vision(image))

    def embed_text(self, ids):
        return F.normalize(self.text(self.words(ids)).mean(1))  # culprit


model = TwoTowers().eval()
prompts = torch.randint(3000, (40, 16))
cache = {}


def classify(frame):
    if FIXED:
        if "classes" not in cache:
            cache["classes"] = model.embed_text(prompts)
        classes = cache["classes"]
    else:
        classes = model.embed_text(prompts)  # culprit
    return int((model.embed_image(frame) @ classes.T).argmax())


seen = []

start = time.perf_counter()
with torch.no_grad():
    for _ in range(100):
        seen.append(classify(torch.rand(1, 3, 192, 192)))
print(f"{time.perf_counter() - start:.3f}")
