import pytest
import torch
from mmengine.optim import OptimWrapper
from support import (
    build_model,
    build_train_arguments,
    make_random_batch,
    start_tool,
)

from mucg_plugin import MUCGError


def test_non_finite_loss_exits_with_loss_name_and_no_traceback(dataset_root, tmp_path):
    options = ['model.heads.mcl.loss_weight=1e39']
    process = start_tool('train.py', *build_train_arguments(dataset_root, tmp_path, *options))
    output, _ = process.communicate()
    assert process.returncode == 1
    assert output.splitlines()[-1].startswith(
        'error: Training stopped on a non-finite loss: loss_mcl = inf.'
    )
    assert 'Traceback' not in output


def test_non_finite_loss_leaves_weights_unchanged():
    model, (images, info) = (
        build_model('mucg_custom', 'model.heads.mcl.loss_weight=1e39'),
        make_random_batch(),
    )
    expected = [parameter.clone() for parameter in model.parameters()]
    optim_wrapper = OptimWrapper(torch.optim.Adam(model.parameters()))
    with pytest.raises(MUCGError, match='loss_mcl'):
        model.train_step({'inputs': images.byte(), 'data_samples': info}, optim_wrapper)
    assert all(map(torch.equal, expected, model.parameters(), strict=True))
