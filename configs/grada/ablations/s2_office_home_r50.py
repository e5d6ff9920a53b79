# Table 3, S2: S1 and the student's own pseudo-labels.
_base_ = './s1_office_home_r50.py'
model = dict(threshold=0.95)
