# Table 8, case 3: smoothed soft labels without SDWR; no Refining.
_base_ = '../domainnet126_r34_3shot.py'
model = dict(distilling_loss=dict(sdwr=False), refining_loss=None)
