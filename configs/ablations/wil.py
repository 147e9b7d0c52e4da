# Table 3, row 4.
_base_ = '../mucg_sysu.py'

model = dict(neck=None, heads=dict(mcl=None))
