from mmpretrain.registry import MODELS
from support import make_random_batch

from mucg_plugin.models.heads import weighted_identification_loss


def test_encoder_keeps_weights_and_gets_gradients_in_image_classifier(trained_work_dir):
    encoder = {'type': 'TrainedVIReIDEncoder', 'checkpoint': str(trained_work_dir / 'epoch_2.pth')}
    head = {'type': 'LinearClsHead', 'in_channels': 256, 'num_classes': 5}
    classifier = MODELS.build({'type': 'ImageClassifier', 'backbone': encoder, 'head': head})
    before = classifier.backbone.state_dict()['encoders.0.backbone.network.conv1.weight'].clone()
    classifier.init_weights()
    stem = classifier.backbone.encoders[0].backbone.network.conv1
    assert stem.weight.equal(before)
    images, info = make_random_batch()
    weighted_identification_loss(classifier(images), info.labels, info.confidence).backward()
    assert stem.weight.grad.abs().sum() > 0
