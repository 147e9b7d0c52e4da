_base_ = [
    '../_base_/methods/supervised.py',
    '../_base_/datasets/sysu.py',
    '../_base_/schedules/adam_80e.py',
]

train_dataloader = dict(dataset=dict(infrared_labels=True))
