"""A program for `ratchet campaign --top 2`: a toy transformer with random weights, which prints some tokens."""

import argparse
import time

import torch
import torch.nn.functional as F
from layers import attention, feed_forward

WIDTH = 32
WORDS = 100
CONTEXT = 256
STEPS = 300


def next_token(tokens, embedding, projections, up, down, head):
    x = embedding[tokens]
    x = x + attention(*(x @ projections))
    x = x + feed_forward(F.layer_norm(x, [WIDTH]), up, down)
    return (x[-4:].flatten() @ head).argmax()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    device = parser.parse_args().device

    torch.manual_seed(0)
    torch.set_num_threads(1)
    embedding = torch.randn(WORDS, WIDTH, device=device)
    projections = torch.randn(3, WIDTH, WIDTH, device=device) / WIDTH**0.5
    up = torch.randn(WIDTH, 2 * WIDTH, device=device) / WIDTH**0.5
    down = torch.randn(2 * WIDTH, WIDTH, device=device) / WIDTH**0.5
    head = torch.randn(4 * WIDTH, WORDS, device=device)
    tokens = torch.randint(WORDS, [CONTEXT], device=device)

    started = time.perf_counter()
    for _ in range(STEPS):
        token = next_token(tokens[-CONTEXT:], embedding, projections, up, down, head)
        tokens = torch.cat([tokens, token[None]])
    last_tokens = tokens[-24:].tolist()  # this waits for a GPU to finish
    print(f"{STEPS / (time.perf_counter() - started):.1f} tokens/s")
    print("tokens:", *last_tokens)


if __name__ == "__main__":
    main()
