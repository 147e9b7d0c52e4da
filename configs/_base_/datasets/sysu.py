_base_ = 'custom.py'

_dataset = dict(type='SYSUMM01', data_root='data/sysu', image_size=(384, 192))
train_dataloader = dict(dataset=_dataset, batch_size=48)
test_dataloader = dict(dataset=_dataset)

del _dataset
