# Table 3, row 1.
_base_ = '../mucg_sysu.py'

model = dict(neck=None, heads=dict(mcl=None))
default_hooks = dict(confidence=dict(enable=False))  # at confidence 1, WIL is cross-entropy
