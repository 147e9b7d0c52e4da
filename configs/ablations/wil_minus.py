# Table 4: Eq. 7, without negative learning.
_base_ = '../mucg_sysu.py'

model = dict(heads=dict(wil=dict(threshold=None)))
