# Table 8, case 4: smoothed soft labels with SDWR; no Refining.
_base_ = '../domainnet126_r34_3shot.py'
model = dict(refining_loss=None)
