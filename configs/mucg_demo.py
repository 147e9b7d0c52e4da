_base_ = [
    '_base_/methods/mucg.py',
    '_base_/datasets/demo.py',
    '_base_/schedules/adam_12e.py',
]

# A narrow network without pretrained weights, so that the demo downloads nothing.
model = dict(
    backbone=dict(
        _delete_=True,
        type='ResNet',
        depth=18,
        stem_channels=16,
        base_channels=16,
        strides=(1, 2, 2, 1),
    )
)
optim_wrapper = dict(optimizer=dict(lr=3.5e-3), paramwise_cfg=None)
