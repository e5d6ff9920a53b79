# Table 4, P3: ResNet-101 with the CA head.
_base_ = './p4_domainnet126_r34_3shot.py'
model = dict(teacher=dict(backbone=dict(name='resnet101.tv_in1k')))
