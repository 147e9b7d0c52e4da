_base_ = [
    '_base_/methods/mucg.py',
    '_base_/datasets/sysu.py',
    '_base_/schedules/adam_80e.py',
]
