_loader = dict(
    collate_fn=dict(type='vireid_collate'),
    num_workers=0,  # images are cached in memory; only a slow `pipeline` needs workers
    persistent_workers=False,  # mmpretrain's train.py defaults to True, which needs workers
)
_dataset = dict(type='CustomVIReID', data_root='data/custom', image_size=(288, 144))

train_dataloader = dict(
    batch_size=64,  # 8 identities x (4 visible + 4 infrared)
    sampler=dict(type='DefaultSampler'),
    batch_sampler=dict(type='IdentityBatchSampler', images_per_person=4),
    dataset=dict(split='train', **_dataset),
    **_loader,
)
test_dataloader = dict(
    batch_size=128,
    sampler=dict(type='DefaultSampler', shuffle=False, round_up=False),
    dataset=dict(split='test', **_dataset),
    **_loader,
)
test_evaluator = dict(type='VIReIDMetric')
test_cfg = dict()

del _loader, _dataset
