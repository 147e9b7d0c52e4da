_base_ = 'adam_80e.py'

# The short schedule doubles the learning rate of new layers. The backbone's remains 3.5e-4.
optim_wrapper = dict(
    optimizer=dict(lr=7e-3), paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.05)))
)
param_scheduler = [
    dict(type='LinearLR', start_factor=0.1, end=1, convert_to_iter_based=True),
    dict(type='MultiStepLR', milestones=[10], gamma=0.1),
]
train_cfg = dict(max_epochs=12)
