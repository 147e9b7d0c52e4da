"""The benchmark cases. Each `prepare_*` function does the setup and returns the workload."""

import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from mmengine.device import get_device
from mmpretrain.registry import MODELS
from torch import Tensor
from torch.nn import functional as F

from mucg_plugin.apis.config import build_dataset
from mucg_plugin.apis.export import write_onnx
from mucg_plugin.apis.inferencer import VIReIDInferencer
from mucg_plugin.benchmarks import baselines, gallery_search, training
from mucg_plugin.benchmarks.synthetic_datasets import DEVICE_SIZED_SYSU, write_annotations
from mucg_plugin.benchmarks.training import Workload, load_benchmark_config
from mucg_plugin.datasets import vireid_collate
from mucg_plugin.evaluation.protocols import ReIDLabels, build_bidirectional_protocols
from mucg_plugin.evaluation.scoring import score_protocols
from mucg_plugin.labeling.descriptor import score_descriptors
from mucg_plugin.labeling.gmm import compute_label_losses, fit_loss_mixture
from mucg_plugin.labeling.sinkhorn import solve_sinkhorn
from mucg_plugin.models.grid import CELL_COUNT
from mucg_plugin.structures.image_record import ImageRecord

# Takes the root of the case's synthetic dataset, whose directory has the dataset's name.
type Setup = Callable[[Path], Workload]

_TOLERANCE = 1e-3


class BenchmarkCase(NamedTuple):
    """The setups of this package's implementation and of its baselines."""

    setup: Setup
    baselines: dict[str, Setup] = {}  # noqa: RUF012
    dataset: str = ''  # a key of WRITERS, if the case reads a dataset


def prepare_loading(root: Path, mode: str) -> Workload:
    """Load 480 images on one core. `mode` is 'pillow', 'cached', or 'augmented' (also cached)."""
    torch.set_num_threads(1)
    cfg = load_benchmark_config(root)
    dataset, preprocess = build_dataset(cfg, 'train'), MODELS.build(cfg.model.data_preprocessor)
    if mode != 'pillow':
        dataset.full_init()
    load = baselines.build_pillow_loader(dataset.image_size, augment=True)

    def load_batches() -> None:
        for indices in (torch.arange(480) % len(dataset)).view(10, 48).tolist():
            if mode == 'pillow':
                torch.stack([load(str(root / dataset.records[index].path)) for index in indices])
            else:
                batch = vireid_collate([dataset[index] for index in indices])
                if mode == 'augmented':
                    preprocess(batch, training=True)

    return load_batches


def prepare_startup(root: Path) -> Workload:
    """Run `mucg train` in a subprocess until the first batch is loaded."""
    patch = (
        'import os, mmengine.runner as r; r.EpochBasedTrainLoop.run_iter = lambda *_: os._exit(0)'
    )
    options = ['--data-root', root, '--cfg-options', 'model.backbone.init_cfg=None']
    code = f'{patch}; import mucg_cli; mucg_cli.main()'
    return prepare_subprocess(
        root,
        code,
        'train',
        'mucg_sysu',
        '--work-dir',
        load_benchmark_config(root).work_dir,
        *options,
    )


def prepare_subprocess(root: Path, code: str, *arguments: Any) -> Workload:
    """Run `code` in a new Python interpreter."""
    return partial(
        subprocess.run, [sys.executable, '-c', code, *arguments], check=True, capture_output=True
    )


def _generate_features(records: list[ImageRecord], channels: int) -> Tensor:
    """Return identity centers plus noise, for a mAP of about 70."""
    generator = torch.Generator().manual_seed(0)
    identities = ReIDLabels.from_records(records).identity
    centers = torch.randn(identities.max() + 1, channels, generator=generator)
    noise = torch.randn(len(records), channels, generator=generator)
    return noise.mul_(0.53 * channels**0.25).add_(centers[identities])


def prepare_scoring(root: Path, score: Callable, channels: int) -> Workload:
    """Score random features under all protocols of the dataset."""
    dataset = build_dataset(load_benchmark_config(root), 'test')
    records = dataset.index.test
    return partial(score, _generate_features(records, channels), records, dataset.protocols())


def _generate_test_set(
    query_count: int, gallery_size: int, identity_count: int, channels: int
) -> tuple[Tensor, list[ImageRecord]]:
    records = [
        ImageRecord('', n < query_count, str(n % identity_count))
        for n in range(query_count + gallery_size)
    ]
    return _generate_features(records, channels), records


def prepare_large_scoring(root: Path, **size: int) -> Workload:
    """Score a single trial."""
    features, records = _generate_test_set(**size)
    return partial(score_protocols, features, records, build_bidirectional_protocols(records)[:1])


def prepare_fastreid_scoring(root: Path, **size: int) -> Workload:
    """Score a single trial with fast-reid's compiled evaluator."""
    evaluate, (features, records) = baselines.load_fastreid_evaluator(), _generate_test_set(**size)
    identities = np.split(
        np.array([int(record.identity) for record in records]), [size['query_count']]
    )
    cameras = np.zeros_like(identities[0]), np.ones_like(identities[1])

    def score() -> object:
        queries, gallery = F.normalize(features).split([size['query_count'], size['gallery_size']])
        return evaluate((1 - queries @ gallery.T).numpy(), *identities, *cameras, 20, False)

    return score


def _generate_logits(image_count: int, identity_count: int, margin: float) -> Tensor:
    """Half of the identities have twice as many images as the others, as in SYSU-MM01."""
    generator = torch.Generator().manual_seed(0)
    labels = torch.arange(image_count) % (identity_count * 3 // 2) % identity_count
    logits = torch.randn(image_count, identity_count, generator=generator).mul_(
        1 if margin else 0.05
    )
    return logits.index_put_(
        (torch.arange(image_count), labels), torch.tensor(margin), accumulate=True
    )


def prepare_labeling(root: Path, image_count: int, identity_count: int) -> Workload:
    """Assign labels and fit their confidence."""
    logits = _generate_logits(image_count, identity_count, 10.0)
    features = torch.ones(image_count, 2048)  # in memory during training, so part of the peak
    return lambda: (
        features,
        fit_loss_mixture(compute_label_losses(logits, solve_sinkhorn(logits).labels)),
    )


def prepare_descriptor_scores(root: Path, image_count: int, identity_count: int) -> Workload:
    """Score projected grids, as before the first step. The backbone's passes are excluded."""
    labels = torch.arange(identity_count).repeat_interleave(8)
    grids = torch.randn(len(labels) + image_count, CELL_COUNT, 128, device=get_device())
    return lambda: score_descriptors(grids[: len(labels)], labels, grids[len(labels) :])


def prepare_sinkhorn(root: Path, solve: Callable, margin: float) -> Workload:
    """Solve a problem of the size of SYSU-MM01."""
    return partial(solve, _generate_logits(11909, 395, margin), tolerance=_TOLERANCE)


def prepare_indexing(root: Path, row_count: int) -> Workload:
    """Read and validate an annotations file."""
    cfg = load_benchmark_config(root.with_name('custom'))
    cfg.train_dataloader.dataset.data_root = cfg.work_dir
    write_annotations(Path(cfg.work_dir), row_count)
    return lambda: build_dataset(cfg, 'train').validate()


def prepare_inference(root: Path, interface: str, batch_size: int) -> Workload:
    """Run RegDB's model in float32, from 8-bit pixels to features."""
    runner = training.start_training(root)
    runner.save_checkpoint(runner.work_dir, 'model.pth', save_param_scheduler=False)
    inferencer = VIReIDInferencer(Path(runner.work_dir, 'model.pth'), precision='float32')
    pixels = np.zeros((batch_size, *inferencer.image_size, 3), np.uint8)
    if interface == 'inferencer':
        return partial(inferencer, pixels, 'visible', batch_size)
    import onnxruntime

    write_onnx(inferencer, 'visible', path := Path(runner.work_dir, 'visible.onnx'))
    return partial(onnxruntime.InferenceSession(path).run, None, {'images': pixels})


_MARKET_1501_SIZE: dict[str, Any] = {
    'query_count': 3368,
    'gallery_size': 15913,
    'identity_count': 751,
    'channels': 512,
}
_SCORE_IN_LOOP = partial(baselines.score_protocols_in_loop, sort_kind='quicksort')
CASES = {
    **{
        f'{prefix}-{name}': BenchmarkCase(
            partial(training.prepare_steps, is_compiled=is_compiled),
            {'plain ResNet-50': training.prepare_plain_steps},
            dataset,
        )
        for name, dataset in (('sysu', DEVICE_SIZED_SYSU), ('regdb', 'regdb'))
        for prefix, is_compiled in (('step', False), ('compiled-step', True))
        if torch.cuda.is_available() or not is_compiled
    },
    **{
        name: BenchmarkCase(
            setup,
            {'float32 eager': partial(training.prepare_plain_extraction, split=split)},
            DEVICE_SIZED_SYSU,
        )
        for name, split, setup in (
            ('infrared-pass', 'train', training.prepare_infrared_pass),
            ('extraction-cached', 'test', partial(training.prepare_extraction, is_cached=True)),
            ('extraction-files', 'test', partial(training.prepare_extraction, is_cached=False)),
        )
    },
    **{
        f'scoring-{name}-{channels}d': BenchmarkCase(
            partial(prepare_scoring, score=score_protocols, channels=channels),
            {'per-query loop': partial(prepare_scoring, score=_SCORE_IN_LOOP, channels=channels)},
            name,
        )
        for name in ('sysu', 'regdb', 'llcm')
        for channels in (64, 2048)
    },
    'scoring-large': BenchmarkCase(
        partial(prepare_large_scoring, **_MARKET_1501_SIZE),
        {'fastreid': partial(prepare_fastreid_scoring, **_MARKET_1501_SIZE)},
    ),
    **{
        f'transport-{name}': BenchmarkCase(
            partial(prepare_sinkhorn, solve=solve_sinkhorn, margin=margin),
            {
                'POT': partial(prepare_sinkhorn, solve=baselines.solve_sinkhorn_pot, margin=margin),
                'float64 loop': partial(
                    prepare_sinkhorn, solve=baselines.solve_sinkhorn_float64, margin=margin
                ),
            },
        )
        for name, margin in (('confident', 10.0), ('flat', 0.0))
    },
    **{
        f'loading-{mode}': BenchmarkCase(
            partial(prepare_loading, mode=mode),
            {'Pillow': partial(prepare_loading, mode='pillow')},
            DEVICE_SIZED_SYSU,
        )
        for mode in ('cached', 'augmented')
    },
    'start-up': BenchmarkCase(
        prepare_startup,
        {'imports': partial(prepare_subprocess, code='import torch, mmpretrain.models')},
        'sysu',
    ),
    **{
        f'search-{name}': BenchmarkCase(
            partial(gallery_search.prepare_stored_search, **size),
            {'faiss, exact': partial(gallery_search.prepare_faiss_search, **size)},
        )
        for name, size in gallery_search.SIZES.items()
    },
    **{
        f'deployed-{batch_size}': BenchmarkCase(
            partial(prepare_inference, interface='inferencer', batch_size=batch_size),
            {'ONNX Runtime': partial(prepare_inference, interface='onnx', batch_size=batch_size)},
            'regdb',
        )
        for batch_size in (1, 64)
    },
    **{
        name: BenchmarkCase(setup)
        for scale in (1, 10)
        for name, setup in {
            f'size-{scale}x-labeling': partial(
                prepare_labeling, image_count=12000 * scale, identity_count=400 * scale
            ),
            f'size-{scale}x-descriptor': partial(
                prepare_descriptor_scores, image_count=12000 * scale, identity_count=400 * scale
            ),
            f'size-{scale}x-scoring': partial(
                prepare_large_scoring,
                query_count=3803 * scale,
                gallery_size=6775 * scale,
                identity_count=96 * scale,
                channels=2048,
            ),
            f'size-{scale}x-index': partial(prepare_indexing, row_count=50_000 * scale),
        }.items()
    },
}
