# DPIS (Shi et al., ICCV 2023).
# MMEngine allows a key in one base only, so each leaf config adds:
# train_dataloader = dict(batch_sampler=dict(type='CoTeachingBatchSampler'))
_base_ = 'mucg.py'

model = dict(
    type='CoTeachingModel',
    data_preprocessor=dict(
        augments=dict(
            _delete_=True,
            views=dict(
                type='TwoVisibleViews',
                first=[dict(type='BatchGrayscale')],
                second=[
                    dict(type='BatchRandomCrop'),
                    dict(type='BatchChannelAugmentation', prob=1.0),
                ],
            ),
            flip=dict(type='BatchFlip'),
            erase=dict(type='BatchRandomErasing'),
        )
    ),
    separate_stems=False,
    neck=None,
    embedder=dict(num_stripes=0),
    heads=dict(
        wil=dict(threshold=None),
        mcl=None,
        triplet=dict(type='CorrectedTripletHead'),
        visible_triplet=dict(type='BatchHardTripletHead', rows='visible'),
        infrared_triplet=dict(type='BatchHardTripletHead', rows='infrared', loss_weight=0.5),
        alignment=dict(type='PredictionAlignmentHead'),
    ),
)
default_hooks = dict(scan=dict(batch_statistics=True), clusters=dict(type='ClusterLabelingHook'))
