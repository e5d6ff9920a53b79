# Table 3, S2: S1 and the student's own pseudo-labels.
_base_ = './s1_domainnet126_r34_3shot.py'
model = dict(threshold=0.95)
