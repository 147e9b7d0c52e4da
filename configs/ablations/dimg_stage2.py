# Table 5.
_base_ = '../mucg_sysu.py'

model = dict(neck=dict(after_stage=2))
