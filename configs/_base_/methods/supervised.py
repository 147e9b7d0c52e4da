# The upper bound: MUCG's model with ground-truth infrared labels at full loss weight.
# MMEngine allows a key in one base only, so each leaf config adds:
# train_dataloader = dict(dataset=dict(infrared_labels=True))
_base_ = 'mucg.py'

model = dict(heads=dict(wil=dict(loss_weight=1.0)))
default_hooks = dict(scan=dict(enable=False))
