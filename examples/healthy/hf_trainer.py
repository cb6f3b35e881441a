"""The Hugging Face Trainer on a small BERT, with evaluation and checkpoints."""

import tempfile

import torch
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments


def sentences(number):
    return [{"input_ids": torch.randint(500, (32,)), "labels": index % 2} for index in range(number)]


def main():
    torch.manual_seed(0)
    config = BertConfig(
        vocab_size=500, hidden_size=64, num_hidden_layers=2, num_attention_heads=2, intermediate_size=128
    )
    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(
            folder,
            max_steps=80,
            per_device_train_batch_size=16,
            eval_strategy="steps",
            eval_steps=20,
            save_steps=40,
            logging_steps=10,
            use_cpu=True,
            report_to=[],
        )
        model = BertForSequenceClassification(config)
        Trainer(model, arguments, train_dataset=sentences(480), eval_dataset=sentences(160)).train()


if __name__ == "__main__":
    main()
