# Table 4, P1: ResNet-101 with an MLP head.
_base_ = './p3_domainnet126_r34_3shot.py'
model = dict(teacher=dict(head=dict(type='MLPHead')))
