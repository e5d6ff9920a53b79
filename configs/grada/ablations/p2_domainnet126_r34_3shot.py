# Table 4, P2: ViT-B with an MLP head.
_base_ = './p4_domainnet126_r34_3shot.py'
model = dict(teacher=dict(head=dict(type='MLPHead')))
