# Table 8, case 1: hard labels; no Refining.
_base_ = '../domainnet126_r34_3shot.py'
model = dict(distilling_loss=dict(hard_threshold=0.9), refining_loss=None)
