# Table 3, S4: a teacher that learns from true labels only.
_base_ = './s5_domainnet126_r34_3shot.py'
model = dict(self_enhanced=False)
