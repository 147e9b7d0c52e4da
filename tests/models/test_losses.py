import pytest
import torch
from mmengine.optim import OptimWrapper
from mmengine.registry import DefaultScope
from mmpretrain.registry import MODELS
from mmpretrain.structures import DataSample
from torch.nn import functional as F
from torch.testing import assert_close

from mucg_plugin import MUCGError

LABELS = torch.tensor([0, 1, 0, 1])


def make_data_samples(labels=LABELS):
    return [DataSample().set_gt_label(label) for label in labels.tolist()]


def compute_stock_head_loss(loss, outputs, data_samples=None, **kwargs):
    head = MODELS.build({'type': 'ClsHead', 'loss': loss})
    return head.loss((outputs,), data_samples or make_data_samples(), **kwargs)['loss']


def train_classifier(loss):
    torch.manual_seed(0)
    with DefaultScope.overwrite_default_scope('mmpretrain'):
        model = MODELS.build(
            {
                'type': 'ImageClassifier',
                'backbone': {'type': 'ResNet', 'depth': 18, 'stem_channels': 8, 'base_channels': 8},
                'neck': {'type': 'GlobalAveragePooling'},
                'head': {
                    'type': 'LinearClsHead',
                    'in_channels': 64,
                    'num_classes': 2,
                    'loss': loss,
                },
            }
        )
    optim_wrapper = OptimWrapper(torch.optim.SGD(model.parameters(), lr=0.01))
    batch = {'inputs': torch.randn(4, 3, 64, 32), 'data_samples': make_data_samples()}
    return [model.train_step(batch, optim_wrapper)['loss'].item() for _ in range(5)]


def test_image_classifier_trains_as_with_mmpretrains_label_smoothing():
    actual = train_classifier({'type': 'WeightedIdentificationLoss', 'label_smoothing': 0.1})
    expected = train_classifier(
        {'type': 'LabelSmoothLoss', 'label_smooth_val': 0.1, 'mode': 'original'}
    )
    assert actual == pytest.approx(expected, rel=1e-3)
    assert actual[-1] < actual[0] / 2


def test_weight_is_the_confidence():
    probabilities, weight = torch.tensor([[0.8, 0.2]] * 4), torch.tensor([1, 0.5, 0.05, 0])
    loss = {'type': 'WeightedIdentificationLoss', 'loss_weight': 3}
    expected = -torch.tensor([0.8, 0.2**0.5, 1 - 0.8, 1 - 0.2]).log().mean()
    assert_close(compute_stock_head_loss(loss, probabilities.log(), weight=weight), 3 * expected)


def test_avg_factor_replaces_the_batch_size():
    logits = torch.linspace(-1, 2, 8).view(4, 2)
    actual = MODELS.build({'type': 'WeightedIdentificationLoss'})(logits, LABELS, avg_factor=10)
    assert_close(actual, F.cross_entropy(logits, LABELS, reduction='sum') / 10)


def test_triplet_loss_in_a_stock_head():
    features = torch.tensor([[0.0], [1], [3], [7]])
    loss = compute_stock_head_loss({'type': 'BatchHardTripletLoss', 'margin': 0.5}, features)
    assert loss == pytest.approx(((3 - 1) + (6 - 1) + (3 - 2) + (6 - 4)) / 4 + 0.5)


def test_consistency_loss_in_a_stock_head():
    features = torch.tensor([[2.0, 0], [0, 1], [0, 3], [0, 5]])
    assert compute_stock_head_loss({'type': 'ModalityConsistencyLoss'}, features) == (2 + 0) / 2


@pytest.mark.parametrize('labels', [[0, 0, 1, 1], [0, 1, 0]])
def test_consistency_loss_rejects_unpaired_halves(labels):
    with pytest.raises(MUCGError, match='half with the same labels'):
        MODELS.build({'type': 'ModalityConsistencyLoss'})(
            torch.ones(len(labels), 2), torch.tensor(labels)
        )


def test_soft_labels_are_rejected():
    data_samples = [DataSample().set_gt_score([0.3, 0.7]) for _ in range(4)]
    with pytest.raises(MUCGError, match=r'labels of shape \(4, 2\)'):
        compute_stock_head_loss(
            {'type': 'WeightedIdentificationLoss'}, torch.ones(4, 2), data_samples
        )
