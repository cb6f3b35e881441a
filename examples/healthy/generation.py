"""A small GPT-2 continues three prompts, with a key-value cache."""

import torch
from transformers import GPT2Config, GPT2LMHeadModel


def main():
    torch.manual_seed(0)
    config = GPT2Config(vocab_size=1000, n_embd=128, n_layer=3, n_head=4, bos_token_id=0, eos_token_id=0)
    model = GPT2LMHeadModel(config).eval()
    for length in (8, 64, 200):
        prompt = torch.randint(1, 1000, (1, length))
        tokens = model.generate(
            prompt, min_new_tokens=100, max_new_tokens=100, do_sample=True, pad_token_id=0
        )
        print(tokens[0, -5:].tolist())


if __name__ == "__main__":
    main()
