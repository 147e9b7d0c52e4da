# Table 3, row 6: the full method.
_base_ = '../mucg_sysu.py'
