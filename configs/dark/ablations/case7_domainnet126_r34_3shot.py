# Table 8, case 7: smoothed soft labels without SDWR; with Refining.
_base_ = '../domainnet126_r34_3shot.py'
model = dict(distilling_loss=dict(sdwr=False))
