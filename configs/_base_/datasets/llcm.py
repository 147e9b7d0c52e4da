_base_ = 'custom.py'

_dataset = dict(type='LLCM', data_root='data/llcm')
train_dataloader = dict(dataset=_dataset)
test_dataloader = dict(dataset=_dataset)

del _dataset
