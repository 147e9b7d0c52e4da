# Table 4: Eq. 10, on pairs instead of centers.
_base_ = '../mucg_sysu.py'

model = dict(heads=dict(mcl=dict(centers=False)))
