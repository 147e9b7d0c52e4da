import json

import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import (
    read_run_results,
    run_cli,
    run_evaluation,
    run_training,
)

from mucg_plugin import VIReIDInferencer
from mucg_plugin.apis.export import resize_lanczos
from mucg_plugin.checkpoint.io import read_checkpoint
from mucg_plugin.datasets.image_io import read_image


def compute_min_cosine(first, second):
    return torch.cosine_similarity(torch.as_tensor(first), torch.as_tensor(second)).min()


@pytest.mark.parametrize('config', ['mucg_plus_custom', 'ward/dpis'])
def test_exported_models_reproduce_test_loop_features(dataset_root, tmp_path, config):
    work_dir = run_training(dataset_root, tmp_path / 'run', config=config)
    full, slim, with_onnx = work_dir / 'epoch_2.pth', tmp_path / 'slim.pth', config != 'ward/dpis'
    run_cli('export', full, tmp_path, *(['--onnx'] if with_onnx else []))
    assert 'optimizer' in read_checkpoint(full).keys() - read_checkpoint(slim).keys()
    assert all('encoder.' in key for key in read_checkpoint(slim)['state_dict'])
    results = run_evaluation(
        slim, dataset_root, tmp_path / 'test', '--features', tmp_path / 'f.npz', config=config
    )
    assert results['metrics'] == read_run_results(work_dir)['metrics']
    feature_file = np.load(tmp_path / 'f.npz')
    for modality in ('visible', 'infrared'):
        mask = np.char.find(feature_file['paths'], modality) >= 0
        paths, expected = (
            [dataset_root / path for path in feature_file['paths'][mask]],
            feature_file['features'][mask],
        )
        arrays = [np.asarray(Image.open(path)) for path in paths]
        for checkpoint, inputs in ((full, paths), (slim, arrays)):
            inferencer = VIReIDInferencer(checkpoint, precision='float32')
            assert compute_min_cosine(inferencer(inputs, modality, batch_size=4), expected) > 0.9999
        if with_onnx:
            session = onnxruntime.InferenceSession(tmp_path / f'{modality}.onnx')
            size = json.loads(session.get_modelmeta().custom_metadata_map['preprocessing'])[
                'image_size'
            ]
            pixels = np.stack([read_image(path, size) for path in paths])
            originals = np.stack([np.asarray(Image.open(path).convert('RGB')) for path in paths])
            for batch in (pixels[:1], pixels, originals):
                (actual,) = session.run(None, {'images': batch})
                assert compute_min_cosine(actual, expected[: len(batch)]) > 0.9999


@given(st.integers(2, 200), st.integers(2, 200))
def test_lanczos_resize_equals_pillow(height, width):
    pixels = np.random.default_rng(0).integers(64, 192, (height, width), np.uint8)
    expected = np.asarray(Image.fromarray(pixels).resize((24, 48), Image.Resampling.LANCZOS))
    errors = np.abs(resize_lanczos(torch.tensor(pixels), (48, 24)).numpy() - expected)
    assert errors.max() <= 2
    assert errors.mean() < 0.5
