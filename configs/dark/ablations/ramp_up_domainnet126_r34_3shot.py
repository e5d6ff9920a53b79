# Table 9: a ramp-up weight for the bridge in place of SDWR.
_base_ = '../domainnet126_r34_3shot.py'
model = dict(refining_loss=dict(ramp_up=True))
