# Table 10: a linear weight for L_scc. The table caps it at 0.1, 0.3 and 0.5.
_base_ = '../domainnet126_r34_3shot.py'
model = dict(refining_loss=dict(linear_cap=0.5))
