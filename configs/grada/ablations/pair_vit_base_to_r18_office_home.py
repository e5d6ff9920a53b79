# Table 15.
_base_ = '../office_home_r50.py'
model = dict(student=dict(backbone=dict(name='resnet18.tv_in1k')))
