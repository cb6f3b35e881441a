"""A GAN: two models, two optimizers, and samples drawn now and then."""

import torch
from torch import nn


def main():
    torch.manual_seed(0)
    generator = nn.Sequential(nn.Linear(32, 256), nn.ReLU(), nn.Linear(256, 256))
    critic = nn.Sequential(nn.Linear(256, 256), nn.LeakyReLU(), nn.Linear(256, 1))
    generating, criticising = torch.optim.Adam(generator.parameters()), torch.optim.Adam(critic.parameters())
    softplus = nn.functional.softplus
    for step in range(200):
        real, fake = torch.randn(128, 256).tanh(), generator(torch.randn(128, 32))
        criticising.zero_grad()
        (softplus(-critic(real)).mean() + softplus(critic(fake.detach())).mean()).backward()
        criticising.step()
        generating.zero_grad()
        softplus(-critic(fake)).mean().backward()
        generating.step()
        if step % 50 == 49:
            with torch.no_grad():
                print(f"spread {generator(torch.randn(4096, 32)).std():.4f}")


if __name__ == "__main__":
    main()
