_base_ = 'custom.py'

_dataset = dict(type='RegDB', data_root='data/regdb', trial=1)
train_dataloader = dict(dataset=_dataset, batch_sampler=dict(repeats=2))
test_dataloader = dict(dataset=_dataset)

del _dataset
