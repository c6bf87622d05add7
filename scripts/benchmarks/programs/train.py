"""Trains a transformer. For each line `MODEL STEPS` of input, it prints the seconds a step took."""

import functools
import sys
import time

import torch

DEVICE = sys.argv[1]
# Layers, width, batch and tokens. The first has GPT-2's sizes; the others mostly launch kernels.
MODELS = {"large": (12, 768, 32, 512), "small": (6, 128, 8, 64), "tiny": (2, 64, 4, 32)}
WORDS = 8192


@functools.cache
def build(name: str) -> tuple[torch.nn.Module, torch.optim.Optimizer, torch.Tensor]:
    layers, width, batch, tokens = MODELS[name]
    torch.manual_seed(0)
    blocks = [
        torch.nn.TransformerEncoderLayer(width, width // 64, 4 * width, batch_first=True)
        for _ in range(layers)
    ]
    ends = torch.nn.Embedding(WORDS, width), torch.nn.Linear(width, WORDS)
    model = torch.nn.Sequential(ends[0], *blocks, ends[1]).to(DEVICE)
    text = torch.randint(WORDS, (batch, tokens), device=DEVICE)
    return model, torch.optim.AdamW(model.parameters(), lr=1e-5), text


def train(name: str, steps: int) -> float:
    model, optimizer, text = build(name)
    began = time.perf_counter()
    for _ in range(steps):
        with torch.autocast(DEVICE, torch.bfloat16, enabled=DEVICE == "cuda"):
            loss = torch.nn.functional.cross_entropy(model(text).flatten(0, 1), text.flatten())
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
    loss.item()
    return (time.perf_counter() - began) / steps


for line in sys.stdin:
    name, steps = line.split()
    print(train(name, int(steps)), flush=True)
