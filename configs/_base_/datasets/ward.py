_base_ = 'custom.py'

_dataset = dict(data_root='data/ward', image_size=(128, 64))
train_dataloader = dict(dataset=_dataset, batch_sampler=dict(steps_per_epoch=18))
test_dataloader = dict(dataset=_dataset)

del _dataset
