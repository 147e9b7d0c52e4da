_base_ = [
    '_base_/methods/mucg_plus.py',
    '_base_/datasets/regdb.py',
    '_base_/schedules/adam_80e.py',
]

model = dict(heads=dict(mcl=dict(loss_weight=100)))
train_dataloader = dict(batch_sampler=dict(stand_ins=True))
optim_wrapper = dict(paramwise_cfg=dict(early_stage_lr_mult=0.5))
