"""Lightning with validation, logging, checkpoints and a progress bar."""

import tempfile

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 10))

    def training_step(self, batch):
        loss = nn.functional.cross_entropy(self.model(batch[0]), batch[1])
        self.log("loss", loss, prog_bar=True)
        return loss

    def validation_step(self, batch):
        self.log("accuracy", (self.model(batch[0]).argmax(1) == batch[1]).float().mean())

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


def loader(size):
    return DataLoader(TensorDataset(torch.randn(size, 256), torch.randint(10, (size,))), batch_size=64)


def main():
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        trainer = lightning.Trainer(max_epochs=4, accelerator="cpu", default_root_dir=folder)
        trainer.fit(Classifier(), loader(3200), loader(1280))


if __name__ == "__main__":
    main()
