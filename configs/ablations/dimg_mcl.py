# Table 3, row 3.
_base_ = '../mucg_sysu.py'

default_hooks = dict(confidence=dict(enable=False))  # at confidence 1, WIL is cross-entropy
