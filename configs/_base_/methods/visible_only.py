# The lower bound: one stem, and no infrared image in training.
# MMEngine allows a key in one base only, so each leaf config adds:
# train_dataloader = dict(batch_sampler=dict(visible_only=True))
_base_ = 'mucg.py'

model = dict(separate_stems=False, neck=None, heads=dict(mcl=None, adversarial=None))
default_hooks = dict(scan=dict(enable=False))
