"""Seeding of the global random generators."""

import random

import numpy as np
import torch


def seed_everything(seed: int) -> None:
    """Seed the generators of Python, NumPy and PyTorch's CPU backend."""
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
