# Table 3, row 2.
_base_ = '../mucg_sysu.py'

model = dict(heads=dict(mcl=None))
default_hooks = dict(confidence=dict(enable=False))  # at confidence 1, WIL is cross-entropy
