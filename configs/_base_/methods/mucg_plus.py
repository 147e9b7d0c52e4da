# MUCG+. docs/method.md explains each line.
# MMEngine allows a key in one base only, so each leaf config adds:
# train_dataloader = dict(batch_sampler=dict(stand_ins=True))
# optim_wrapper = dict(paramwise_cfg=dict(early_stage_lr_mult=0.5))
_base_ = 'mucg.py'

model = dict(
    data_preprocessor=dict(augments=dict(flip=dict(by_identity=True))),
    freeze_norm=True,
    neck=None,
    embedder=dict(type='MultiStageEmbedder'),
    heads=dict(adversarial=None, grid=dict(type='GridContrastiveHead')),
)
default_hooks = dict(
    descriptor=dict(initial_labels=True),
    scan=dict(type='CentroidInferenceHook'),
    voting=dict(type='NeighborVotingHook', steps=12),
    labeling=dict(balance=2.0),
    strangers=dict(type='OpenSetRejectionHook', min_fit=0.6),
    confidence=dict(enable=False),
    admission=dict(type='LabelAdmissionHook'),
    anchor=dict(type='WeightAnchorHook'),
)
