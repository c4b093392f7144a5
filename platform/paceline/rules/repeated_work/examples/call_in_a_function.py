# A pure call in a function gets a bounded cache, and its import in order.

# --- given
# hypothesis.speculative = true

# --- before
import argparse
import os

import torch


def encode(tokenizer, word):
    return tokenizer.get_vocab()[word]  # <- suspect

# --- after: keep its value, by its arguments
import argparse
import functools
import os

import torch


@functools.lru_cache(maxsize=32)
def cached_get_vocab(tokenizer):
    return tokenizer.get_vocab()


def encode(tokenizer, word):
    return cached_get_vocab(tokenizer)[word]
