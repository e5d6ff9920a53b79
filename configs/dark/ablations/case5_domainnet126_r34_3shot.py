# Table 8, case 5: hard labels; with Refining.
_base_ = '../domainnet126_r34_3shot.py'
model = dict(distilling_loss=dict(hard_threshold=0.9))
