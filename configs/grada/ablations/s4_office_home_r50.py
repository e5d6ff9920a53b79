# Table 3, S4: a teacher that learns from true labels only.
_base_ = './s5_office_home_r50.py'
model = dict(self_enhanced=False)
