_base_ = 'custom.py'

_dataset = dict(type='SyntheticVIReID', data_root='data/demo', image_size=(64, 32))
train_dataloader = dict(
    dataset=_dataset, batch_size=32, batch_sampler=dict(images_per_person=2, steps_per_epoch=30)
)
test_dataloader = dict(dataset=_dataset)

del _dataset
