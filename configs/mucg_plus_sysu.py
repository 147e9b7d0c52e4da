# MUCG+. docs/method.md explains each line.
_base_ = 'mucg_sysu.py'

train_dataloader = dict(batch_sampler=dict(stand_ins=True))
model = dict(heads=dict(wil=dict(loss_weight=1.0), mcl=dict(loss_weight=15)))
default_hooks = dict(
    scan=dict(begin=10),  # until then, only stand-ins
    voting=dict(type='NeighborVotingHook'),
    labeling=dict(balance=1.0),
    strangers=dict(type='StrangerRejectionHook'),
    confidence=dict(enable=False),
)
