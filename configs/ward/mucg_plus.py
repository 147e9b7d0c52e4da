_base_ = [
    '../_base_/methods/mucg_plus.py',
    '../_base_/datasets/ward.py',
    '../_base_/schedules/adam_12e.py',
]

model = dict(backbone=dict(depth=18, init_cfg=dict(checkpoint='hf://timm/resnet18.tv_in1k')))
train_dataloader = dict(batch_sampler=dict(stand_ins=True))
optim_wrapper = dict(paramwise_cfg=dict(early_stage_lr_mult=0.5))
