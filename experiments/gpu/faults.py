"""Small trainings with one GPU fault each, for `paceline gpu-check`. A guilty line ends in the name of its cause.

    python faults.py host_sync             # train with the fault
    python faults.py host_sync:repaired    # its twin

Each prints its milliseconds a step, by CUDA events. With no GPU they shrink, and run on the CPU.
"""

import os
import random
import sys
import time

if "blocking_launches" in sys.argv:
    os.environ["CUDA_LAUNCH_BLOCKING"] = "1"  # blocking_launches

import torch
from torch import nn

ON_GPU = torch.cuda.is_available()
DEVICE, WIDE, BATCH = ("cuda", 4096, 64) if ON_GPU else ("cpu", 32, 1)
SECONDS, WARM_UP = 1.2 if ON_GPU else 0.1, 5


def noise(*shape):
    return torch.randn(*shape, device=DEVICE)


def dense(width, depth=2):
    return nn.Sequential(*(layer for _ in range(depth) for layer in (nn.Linear(width, width), nn.ReLU())))


def convolutions(channels=64):
    return nn.Sequential(
        *(layer for _ in range(4) for layer in (nn.Conv2d(channels, channels, 3, padding=1), nn.ReLU()))
    )


def halved(on=True):
    return torch.autocast(DEVICE, dtype=torch.float16, enabled=on and ON_GPU)


# Each gives a model, and a function for one step's loss.


def healthy(repaired):
    model, rows = dense(WIDE), noise(4 * WIDE, WIDE)

    def loss():
        with halved():
            return model(rows).mean()

    return model, loss


def host_sync(repaired):
    model, rows, seen = dense(256), noise(256, 256), []

    def loss():
        scores = model(rows).mean(1)
        seen[:] = scores.tolist() if repaired else [score.item() for score in scores.detach()]  # host_sync
        return scores.mean()

    return model, loss


def host_transfer(repaired):
    model, images = nn.Conv2d(3, 8, 16, 16), torch.randn(2 * BATCH, 3, 224, 224)
    images = images.pin_memory() if repaired and ON_GPU else images

    def loss():
        batch = images[:].to(DEVICE)  # host_transfer
        return model(batch).mean()

    return model, loss


def launch_bound(repaired):
    model, rows = dense(32, 40), noise(32, 32)
    if repaired and ON_GPU:
        model = torch.cuda.make_graphed_callables(model.to(DEVICE), (rows,))
    return model, lambda: model(rows).mean()


def full_precision(repaired):
    model, rows = dense(WIDE), noise(WIDE, WIDE)

    def loss():
        with halved(repaired):
            return model(rows).mean()  # full_precision

    return model, loss


def memory_layout(repaired):
    layout = torch.channels_last if repaired else torch.contiguous_format
    model, images = convolutions().to(memory_format=layout), noise(BATCH, 64, BATCH + 8, BATCH + 8)

    def loss():
        with halved():
            return model(images).mean()  # memory_layout

    return model, loss


def cache_emptying(repaired):
    model, rows = dense(WIDE // 8, 6), noise(WIDE, WIDE // 8)

    def loss():
        if not repaired:
            torch.cuda.empty_cache()  # cache_emptying
        return model(rows).mean()

    return model, loss


def autotuning(repaired):
    torch.backends.cudnn.benchmark = not repaired  # autotuning
    model, lengths = convolutions(32), random.Random(0)
    return model, lambda: model(noise(BATCH // 8 + 1, 32, 16, lengths.randint(200, 900))).mean()


def blocking_launches(repaired):
    model, rows = dense(512, 24), noise(WIDE // 2, 512)
    return model, lambda: model(rows).mean()


def unaligned_sizes(repaired):
    model, rows = nn.Linear(WIDE // 4, 8 * WIDE + 1 - repaired), noise(WIDE, WIDE // 4)

    def loss():
        with halved():
            return model(rows).mean()  # unaligned_sizes

    return model, loss


def manual_attention(repaired):
    model, rows = nn.Linear(64, 192), noise(BATCH // 4 + 1, 8, WIDE // 4, 64)

    def attend(q, k, v):
        return (q @ k.transpose(-2, -1) / 8).softmax(-1) @ v  # manual_attention

    def loss():
        with halved():
            return (nn.functional.scaled_dot_product_attention if repaired else attend)(
                *model(rows).chunk(3, -1)
            ).mean()

    return model, loss


def now():
    if not ON_GPU:
        return time.perf_counter()
    (event := torch.cuda.Event(enable_timing=True)).record()
    return event


def train(name):
    torch.manual_seed(0)
    model, loss = globals()[name.removesuffix(":repaired")](name.endswith(":repaired"))
    optimizer, steps, began = torch.optim.SGD(model.to(DEVICE).parameters(), lr=1e-4), 0, time.perf_counter()
    while steps < 30 or time.perf_counter() - began < SECONDS:
        if steps == WARM_UP:
            first, began = now(), time.perf_counter()
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()
        steps += 1
    last = now()
    if ON_GPU:
        last.synchronize()
    return (first.elapsed_time(last) if ON_GPU else 1000 * (last - first)) / (steps - WARM_UP)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        print(name, train(name), flush=True)
