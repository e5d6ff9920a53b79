# Table 8, case 2: soft labels with SDWR; no Refining.
_base_ = '../domainnet126_r34_3shot.py'
model = dict(distilling_loss=dict(smoothing=0.0), refining_loss=None)
