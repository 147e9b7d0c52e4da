# DPIS (Shi et al., ICCV 2023), with its parent's image size, batch and schedule.
_base_ = '../mucg_sysu.py'

model = dict(
    type='CoTeachingModel',
    data_preprocessor=dict(
        augments=dict(
            _delete_=True,
            views=dict(
                type='TwoVisibleViews',
                first=[dict(type='BatchGrayscale')],
                second=[dict(type='BatchShift'), dict(type='BatchChannelCopy', prob=1.0)],
            ),
            flip=dict(type='BatchFlip'),
            erase=dict(type='BatchErase'),
        )
    ),
    separate_stems=False,
    neck=None,
    embedder=dict(num_stripes=0),
    heads=dict(
        wil=dict(threshold=None),
        mcl=None,
        triplet=dict(type='CorrectedTripletHead'),
        alignment=dict(type='PredictionAlignmentHead'),
    ),
)
train_dataloader = dict(batch_sampler=dict(type='CoTeachingBatchSampler'))
default_hooks = dict(clusters=dict(type='ClusterLabelingHook'))
