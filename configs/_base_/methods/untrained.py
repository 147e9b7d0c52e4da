# The pretrained backbone's descriptor, fitted to training images without infrared labels.
# MMEngine allows a key in one base only, so each leaf config adds:
# train_dataloader = dict(batch_sampler=dict(stand_ins=True, steps_per_epoch=1))
# optim_wrapper = dict(optimizer=dict(lr=0.0))
# train_cfg = dict(max_epochs=1)
_base_ = 'mucg.py'

model = dict(
    backbone=dict(norm_eval=True),
    separate_stems=False,
    neck=None,
    embedder=dict(type='MultiStageEmbedder', grid_weight=1.0, symmetric=True),
)
default_hooks = dict(scan=dict(enable=False), calibration=dict(initial_fit=False))
