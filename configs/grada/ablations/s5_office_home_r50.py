# Table 3, S5: S4 and the teacher's own pseudo-labels.
_base_ = './s6_office_home_r50.py'
model = dict(mcc_loss=None)
