# MUCG with a ResNet-50. The other methods are changes to this one.
_base_ = '../runtime.py'

model = dict(
    type='VIReIDModel',
    data_preprocessor=dict(
        type='VIReIDDataPreprocessor',
        augments=dict(
            grayscale=dict(type='BatchGrayscale', prob=0.5),
            flip=dict(type='BatchFlip', prob=0.5),
            erase=dict(type='BatchRandomErasing', prob=0.5),
        ),
    ),
    backbone=dict(
        type='ResNet',
        depth=50,
        strides=(1, 2, 2, 1),
        init_cfg=dict(type='Pretrained', checkpoint='hf://timm/resnet50.tv_in1k'),
    ),
    separate_stems=True,
    neck=dict(type='DIMGNeck', after_stage=3, kernel_size=63),
    embedder=dict(type='StripeEmbedder', num_stripes=3),
    heads=dict(
        wil=dict(type='WILHead', loss_weight=0.1, threshold=0.1),
        mcl=dict(type='MCLHead', loss_weight=5),
        triplet=dict(type='BatchHardTripletHead', margin=0.3),
        adversarial=dict(type='ModalityAdversarialHead'),
    ),
)

default_hooks = dict(
    dimg_monitor=dict(type='DIMGMonitorHook'),
    # Before each epoch, in this order:
    descriptor=dict(type='DescriptorHook'),  # for `estimated_label_accuracy` only
    scan=dict(type='InfraredInferenceHook', begin=1),
    labeling=dict(type='OTLabelingHook', gamma=25),
    confidence=dict(type='GMMConfidenceHook'),
    health=dict(type='PseudoLabelStatsHook'),
)
