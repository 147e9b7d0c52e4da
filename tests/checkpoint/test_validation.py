import pytest
from support import (
    assert_cli_error,
    run_evaluation,
)


@pytest.mark.parametrize(
    ('option', 'message'),
    [
        ('model.separate_stems=False', 'separate_stems=False, but the checkpoint has True'),
        ('model.backbone.depth=34', 'depth=34, but the checkpoint has 18'),
        ('model.backbone.strides=(1,2,2,2)', 'strides'),
        ('model.backbone.style=caffe', 'style'),
        ('model.embedder.num_stripes=2', 'num_stripes'),
        ('model.data_preprocessor.mean=(0,0,0)', 'mean'),
        ('image_size=(64,32)', r'image_size=\[64, 32\], but the checkpoint has \[48, 24\]'),
    ],
)
def test_option_that_contradicts_checkpoint_is_rejected(
    dataset_root, unchanged_work_dir, option, message
):
    with assert_cli_error(f'not match the model: .*{message}'):
        run_evaluation(unchanged_work_dir / 'epoch_2.pth', dataset_root, unchanged_work_dir, option)
