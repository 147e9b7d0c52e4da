# Table 3, row 5.
_base_ = '../mucg_sysu.py'

model = dict(neck=None)
