"""Workloads that run the network: the training step, the infrared pass and feature extraction."""

import itertools
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from mmengine import Config
from mmengine.device import get_device
from mmengine.runner import Runner
from torch.nn import functional as F
from torch.utils.data import DataLoader

from mucg_plugin.apis.config import build_dataset, load_config
from mucg_plugin.apis.runs import build_runner
from mucg_plugin.benchmarks import baselines
from mucg_plugin.hooks import InfraredInferenceHook
from mucg_plugin.hooks.utils import find_hook
from mucg_plugin.structures.image_record import ImageRecord
from mucg_plugin.utils.hardware import get_cpu_count_per_rank

type Workload = Callable[[], object]

OFFLINE_OPTIONS = {'model.backbone.init_cfg': None, 'log_level': 'ERROR'}
_STEP_COUNT = 50 if torch.cuda.is_available() else 1


def load_benchmark_config(root: Path) -> Config:
    """Return the shipped config that is named after `root`, without pretrained weights."""
    work_dir = tempfile.mkdtemp(dir=root.parent)
    return load_config(f'mucg_{root.name}', OFFLINE_OPTIONS, data_root=root, work_dir=work_dir)


def start_training(root: Path, is_compiled: bool = False) -> Runner:
    """Return a Runner in the state that it has just before its first step."""
    cfg = load_benchmark_config(root)
    cfg.model.compile_stages = is_compiled
    runner = build_runner(cfg)
    runner.train_loop.run = partial(runner.call_hook, 'before_train')
    runner.train()
    runner.call_hook('before_train_epoch')
    return runner


def prepare_steps(root: Path, is_compiled: bool) -> Workload:
    """Iterations of the training loop, with loading, augmentation and all hooks."""
    runner = start_training(root, is_compiled)
    epochs = (enumerate(runner.train_dataloader) for _ in itertools.count())
    batches = itertools.chain.from_iterable(epochs)
    return lambda: [runner.train_loop.run_iter(*next(batches)) for _ in range(_STEP_COUNT)]


def prepare_plain_steps(root: Path) -> Workload:
    """Steps of a float32 ResNet-50 on one batch. Loading is excluded, which favors it."""
    cfg, device = load_benchmark_config(root), get_device()
    torch.backends.cudnn.benchmark = cfg.env_cfg.cudnn_benchmark
    dataset = build_dataset(cfg, 'train')
    load = baselines.build_pillow_loader(dataset.image_size, augment=True)
    records = dataset.visible_records[: cfg.train_dataloader.batch_size]
    images = torch.stack([load(str(root / record.path)) for record in records]).to(device)
    labels = dataset.encode_labels(records).to(device)
    network = baselines.build_plain_resnet50(len(dataset.identities)).to(device)
    optimizer = torch.optim.Adam(network.parameters(), 3.5e-4, weight_decay=5e-4)

    def run_steps() -> None:
        for _ in range(_STEP_COUNT):
            optimizer.zero_grad()
            F.cross_entropy(network(images), labels).backward()
            optimizer.step()

    return run_steps


def prepare_infrared_pass(root: Path) -> Workload:
    """The pass over all infrared training images that precedes each epoch."""
    runner = start_training(root)
    return partial(find_hook(runner, InfraredInferenceHook).predict_infrared, runner)


def prepare_extraction(root: Path, is_cached: bool) -> Workload:
    """Features of all test images, from the image cache or including the time to fill it."""
    runner = build_runner(load_benchmark_config(root))
    model = runner.model.eval()

    @torch.no_grad()
    def extract_features() -> None:
        cfg = runner.cfg.test_dataloader
        for batch in runner.test_dataloader if is_cached else runner.build_dataloader(cfg):
            model.test_step(batch)

    return extract_features


def prepare_plain_extraction(root: Path, split: str) -> Workload:
    """A float32 ResNet-50 with Pillow loading, on the test or the infrared training images."""
    cfg, device = load_benchmark_config(root), get_device()
    torch.backends.cudnn.benchmark = cfg.env_cfg.cudnn_benchmark
    dataset = build_dataset(cfg, split)
    load = baselines.build_pillow_loader(dataset.image_size, augment=False)

    def load_batch(records: Sequence[ImageRecord]) -> torch.Tensor:
        return torch.stack([load(str(root / record.path)) for record in records])

    records: Any = dataset.infrared_records if split == 'train' else dataset.records
    has_gpu = torch.cuda.is_available()
    loader = DataLoader(
        records,
        cfg.test_dataloader.batch_size,
        num_workers=get_cpu_count_per_rank() if has_gpu else 0,
        pin_memory=has_gpu,
        collate_fn=load_batch,
    )
    network = baselines.build_plain_resnet50(1).to(device).eval()
    return torch.no_grad()(
        lambda: [network(images.to(device, non_blocking=True)) for images in loader]
    )
