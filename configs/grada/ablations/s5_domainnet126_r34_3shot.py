# Table 3, S5: S4 and the teacher's own pseudo-labels.
_base_ = './s6_domainnet126_r34_3shot.py'
model = dict(mcc_loss=None)
