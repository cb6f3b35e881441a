"""A LightningModule posts its loss to a slow service in every step."""

import time

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def post(value):
    time.sleep(0.015)  # planted: python-overhead


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 10))

    def training_step(self, batch):
        loss = nn.functional.cross_entropy(self.model(batch[0]), batch[1])
        post(loss.item())
        return loss

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


def loader(size):
    return DataLoader(TensorDataset(torch.randn(size, 256), torch.randint(10, (size,))), batch_size=64)


def main():
    torch.manual_seed(0)
    trainer = lightning.Trainer(max_epochs=2, accelerator="cpu", logger=False, enable_checkpointing=False)
    trainer.fit(Classifier(), loader(2560))


if __name__ == "__main__":
    main()
