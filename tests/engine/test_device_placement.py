"""Labeling and scoring on an emulated GPU, which finds mixed devices without CUDA."""

import contextlib

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from mucg_plugin import hooks
from mucg_plugin.engine import distributed
from mucg_plugin.evaluation.protocols import build_bidirectional_protocols
from mucg_plugin.evaluation.scoring import flatten_metrics, score_protocols
from mucg_plugin.labeling.descriptor import score_descriptors
from mucg_plugin.labeling.statistics import compute_label_statistics
from mucg_plugin.models import MultiStageEmbedder, VIReIDDataPreprocessor
from mucg_plugin.structures.batch_info import BatchInfo
from mucg_plugin.structures.image_record import ImageRecord
from mucg_plugin.structures.pseudo_labels import InfraredPredictions, PseudoLabels

GPU = torch.device('meta')  # only a name: CUDA would be initialized


class GPUTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl


class EmulatedGPU(TorchFunctionMode):
    """Computes on the CPU, but applies CUDA's rules for mixing devices to GPUTensor."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(function, '__name__', '')
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        on_gpu = any(isinstance(tensor, GPUTensor) for tensor in tensors)
        if name == '__get__' and on_gpu and function.__self__.__name__ in ('device', 'is_cpu'):
            return GPU if function.__self__.__name__ == 'device' else False
        if name == 'cpu' or (name == 'to' and isinstance(args[1], str | torch.device)):
            is_upload = name == 'to' and torch.device(args[1]) == GPU
            return args[0].as_subclass(GPUTensor if is_upload else torch.Tensor)
        if name in ('numpy', '__array__') and on_gpu:
            raise RuntimeError('numpy() of a GPU tensor')
        if name in ('__getitem__', '__setitem__') and isinstance(args[0], GPUTensor):
            tensors = [x for x in args[2:] if isinstance(x, torch.Tensor)]  # any index is allowed
        if on_gpu and any(x.ndim and not isinstance(x, GPUTensor) for x in tensors):
            raise RuntimeError(f'{name} mixes devices')
        if 'device' in kwargs:
            on_gpu = kwargs.pop('device') == GPU
        result = function(*args, **kwargs)
        return (
            tree_map_only(torch.Tensor, lambda x: x.as_subclass(GPUTensor), result)
            if on_gpu
            else result
        )


def move_buffers(module, device):
    for layer in module.modules():
        for name, buffer in list(layer.named_buffers(recurse=False)):
            setattr(layer, name, buffer.to(device))
    return module


def compute_on_both_devices(function):
    torch.manual_seed(0)
    expected = function('cpu')
    torch.manual_seed(0)
    with EmulatedGPU():
        return function(GPU), expected


def test_emulation_rejects_mixed_devices():
    with EmulatedGPU(), pytest.raises(RuntimeError, match='mixes devices'):
        torch.ones(2).to(GPU) + torch.ones(2)


@pytest.mark.parametrize(
    'hook_type',
    ['NeighborVoting', 'OTLabeling', 'OpenSetRejection', 'GMMConfidence', 'ClusterLabeling'],
)
def test_labeling_hook(hook_type):
    def update_labels(device):
        state = PseudoLabels(torch.arange(60) % 4, torch.arange(60) < 2)
        features = torch.nn.functional.normalize(torch.randn(60, 8))
        state.predictions = InfraredPredictions(features, torch.randn(60, 4).round())
        state.predictions.move_to(device)
        getattr(hooks, f'{hook_type}Hook')().update(state, state.predictions)
        assert type(state.labels) is type(state.confidence) is torch.Tensor
        return state.labels.tolist(), state.confidence.tolist(), compute_label_statistics(state, 4)

    actual, expected = compute_on_both_devices(update_labels)
    assert actual == expected


@pytest.mark.parametrize('protocol_count', [1, 2])
@pytest.mark.parametrize('rerank', [False, True])
def test_gathering_and_scoring(monkeypatch, rerank, protocol_count):
    # The mode is thread-local, so the scoring blocks must run in this thread.
    monkeypatch.setattr(
        'concurrent.futures.ThreadPoolExecutor.map', lambda _, f, items: map(f, items)
    )
    records = [ImageRecord('', index < 30, str(index % 5)) for index in range(60)]

    def score_features(device):
        monkeypatch.setattr(distributed, 'get_device', lambda: device)
        chunks = [(torch.from_numpy(np.arange(60)), torch.randn(60, 8).to(device))]
        features = distributed.all_gather_by_index(chunks, 60)
        protocols = build_bidirectional_protocols(records)[:protocol_count]
        return flatten_metrics(score_protocols(features, records, protocols, rerank))

    actual, expected = compute_on_both_devices(score_features)
    assert actual == expected


def test_augmentation():
    kinds = 'Grayscale', 'Flip', 'RandomErasing', 'RandomCrop', 'ChannelAugmentation'

    def augment_batch(device):
        preprocessor = VIReIDDataPreprocessor({kind: {'type': f'Batch{kind}'} for kind in kinds})
        for module in preprocessor.modules():
            module._buffers = {name: value.to(device) for name, value in module._buffers.items()}
        preprocessor.cast_data = lambda data: data
        images = torch.randint(256, (4, 3, 32, 16), dtype=torch.uint8).to(device)
        indices = torch.arange(4).to(device)
        info = BatchInfo(indices, indices, indices, 2, indices == 3)
        return preprocessor({'inputs': images, 'data_samples': info}, True)['inputs'].tolist()

    actual, expected = compute_on_both_devices(augment_batch)
    assert actual == expected


def test_descriptor_scores_on_gpu_equal_those_on_cpu(monkeypatch):
    monkeypatch.setattr(torch.random, 'fork_rng', lambda devices: contextlib.nullcontext())
    monkeypatch.setattr(torch, 'svd_lowrank', lambda features, count: torch.svd(features))
    monkeypatch.setattr(torch.nn.Module, 'to', move_buffers)

    def compute_scores(device):
        grids, labels = torch.randn(2, 24, 32, 4).to(device), (torch.arange(24) % 6).to(device)
        embedder = MultiStageEmbedder(4, [4, 4]).to(device)
        embedder.fit_grid(list(grids), [labels, labels - 1])
        predictions, top_scores = score_descriptors(grids[0], labels.cpu(), grids[1])
        return top_scores.add_to(predictions.logits).cpu()

    torch.testing.assert_close(*compute_on_both_devices(compute_scores))
