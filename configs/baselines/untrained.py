_base_ = [
    '../_base_/methods/untrained.py',
    '../_base_/datasets/sysu.py',
    '../_base_/schedules/adam_80e.py',
]

# A run needs one step. This one changes no weight of the backbone.
train_dataloader = dict(batch_sampler=dict(stand_ins=True, steps_per_epoch=1))
optim_wrapper = dict(optimizer=dict(lr=0.0))
train_cfg = dict(max_epochs=1)
