optim_wrapper = dict(
    constructor='GroupedOptimWrapperConstructor',
    optimizer=dict(type='Adam', lr=3.5e-3, weight_decay=5e-4, fused=True),
    paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.1))),
)
param_scheduler = [
    dict(type='LinearLR', start_factor=0.1, end=10),
    dict(type='MultiStepLR', milestones=[20, 50], gamma=0.1),
]
train_cfg = dict(by_epoch=True, max_epochs=80)
