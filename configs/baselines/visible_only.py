_base_ = [
    '../_base_/methods/visible_only.py',
    '../_base_/datasets/sysu.py',
    '../_base_/schedules/adam_80e.py',
]

train_dataloader = dict(batch_sampler=dict(visible_only=True))
