# Table 8, case 6: soft labels with SDWR; with Refining.
_base_ = '../domainnet126_r34_3shot.py'
model = dict(distilling_loss=dict(smoothing=0.0))
