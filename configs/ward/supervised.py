_base_ = [
    '../_base_/methods/supervised.py',
    '../_base_/datasets/ward.py',
    '../_base_/schedules/adam_12e.py',
]

model = dict(backbone=dict(depth=18, init_cfg=dict(checkpoint='hf://timm/resnet18.tv_in1k')))
train_dataloader = dict(dataset=dict(infrared_labels=True))
