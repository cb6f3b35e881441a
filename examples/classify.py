"""A small transformer classifies short texts. It is slower than it need be; docs/tutorial.md repairs it."""

import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.qkv, self.norm = nn.Linear(width, 3 * width), nn.LayerNorm(width)
        self.mlp = nn.Sequential(nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width))

    def forward(self, x):
        q, k, v = self.qkv(self.norm(x)).unflatten(2, (3, 2, -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + mixed.transpose(1, 2).flatten(2)
        return x + self.mlp(x)


class Classifier(nn.Module):
    def __init__(self, width=48):
        super().__init__()
        self.words, self.head = nn.Embedding(500, width), nn.Linear(width, 2)
        self.blocks = nn.Sequential(*(Block(width) for _ in range(6)))

    def forward(self, ids):
        hidden = self.blocks(self.words(ids)) * (ids != 0)[..., None]
        return self.head(hidden.sum(1))


def collate(texts):
    length = 192  # planted: padding
    ids = torch.stack([F.pad(text, (0, length - len(text))) for text in texts])
    return ids, ids[:, 0] % 2


torch.manual_seed(0)
texts = [torch.randint(1, 500, (int(size),)) for size in torch.randint(6, 25, (640,))]
model = Classifier()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
for ids, labels in DataLoader(texts, batch_size=8, collate_fn=collate):
    loss = F.cross_entropy(model(ids), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
