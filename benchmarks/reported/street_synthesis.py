"""Fakes are not detached in the critic's update (yifanjiang19/Pedestrian-Synthesis-GAN#32)."""

import sys
import time

import torch
from torch import nn
from torch.nn import functional as F

FIXED = "--fixed" in sys.argv
torch.manual_seed(0)
generator = nn.Sequential(
    nn.ConvTranspose2d(64, 256, 4),
    nn.ReLU(),
    nn.ConvTranspose2d(256, 128, 4, 2, 1),
    nn.ReLU(),
    nn.ConvTranspose2d(128, 64, 4, 2, 1),
    nn.ReLU(),
    nn.ConvTranspose2d(64, 3, 4, 2, 1),
    nn.Tanh(),
)
critic = nn.Sequential(
    nn.Conv2d(3, 16, 4, 2, 1),
    nn.LeakyReLU(0.2),
    nn.Conv2d(16, 32, 4, 2, 1),
    nn.LeakyReLU(0.2),
    nn.Flatten(),
    nn.Linear(2048, 1),
)
generator_opt = torch.optim.Adam(generator.parameters(), 2e-4)
critic_opt = torch.optim.Adam(critic.parameters(), 2e-4)

start = time.perf_counter()
for step in range(45):
    real = torch.rand(16, 3, 32, 32) * 2 - 1
    fake = generator(torch.randn(16, 64, 1, 1))  # culprit
    if FIXED:
        fake = fake.detach()
    loss = F.softplus(-critic(real)).mean() + F.softplus(critic(fake)).mean()  # culprit
    critic_opt.zero_grad()
    loss.backward()  # culprit
    critic_opt.step()
    if step % 5 == 4:
        loss = F.softplus(-critic(generator(torch.randn(16, 64, 1, 1)))).mean()
        generator_opt.zero_grad()
        loss.backward()
        generator_opt.step()
print(f"{time.perf_counter() - start:.3f}")
