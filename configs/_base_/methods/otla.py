# OTLA (Wang et al., ECCV 2022).
_base_ = 'mucg.py'

model = dict(
    separate_stems=False,
    neck=None,
    embedder=dict(num_stripes=0),
    heads=dict(
        mcl=None,
        triplet=dict(rows='visible'),
        infrared_triplet=dict(type='BatchHardTripletHead', rows='infrared', loss_weight=0.5),
        alignment=dict(type='PredictionAlignmentHead'),
    ),
)
default_hooks = dict(scan=dict(batch_statistics=True), confidence=dict(enable=False))
