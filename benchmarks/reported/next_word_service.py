"""Logits for every position when only the last is used (huggingface/transformers#38977)."""

import sys
import time

import torch
from torch import nn

FIXED = "--fixed" in sys.argv
torch.manual_seed(0)
VOCAB, WIDTH, LENGTH = 24000, 128, 96


class Predictor(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(VOCAB, WIDTH)
        self.places = nn.Parameter(torch.randn(LENGTH, WIDTH))
        layer = nn.TransformerEncoderLayer(WIDTH, 4, 512, batch_first=True)
        self.body = nn.TransformerEncoder(layer, 3)
        self.head = nn.Linear(WIDTH, VOCAB, bias=False)
        self.register_buffer("mask", nn.Transformer.generate_square_subsequent_mask(LENGTH))

    def forward(self, ids):
        hidden = self.body(self.words(ids) + self.places, self.mask, is_causal=True)
        if FIXED:
            hidden = hidden[:, -1:].contiguous()
        return self.head(hidden)  # culprit


model = Predictor().eval()
suggestions = []

start = time.perf_counter()
with torch.inference_mode():
    for prompts in torch.randint(VOCAB, (85, 2, LENGTH)):
        scores = model(prompts)[:, -1]
        suggestions.append(scores.topk(3).indices.tolist())
print(f"{time.perf_counter() - start:.3f}")
