# Validation, the best checkpoint and early stopping, for any config: mucg_sysu+validation.
# The commands derive val_dataloader from the training dataset.
_base_ = 'mucg_custom.py'

train_dataloader = dict(dataset=dict(val_fraction=0.1))  # unused if the dataset has a val split
train_cfg = dict(val_interval=2)
val_cfg = dict()
val_evaluator = dict(type='VIReIDMetric')
default_hooks = dict(
    checkpoint=dict(save_best='ir2vis/mAP'),
    early_stopping=dict(
        type='EarlyStoppingHook', monitor='ir2vis/mAP', rule='greater', patience=10
    ),
)
