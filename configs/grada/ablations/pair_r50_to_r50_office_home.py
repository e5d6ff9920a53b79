# Table 14.
_base_ = '../office_home_r50.py'
model = dict(teacher=dict(backbone=dict(name='resnet50.tv_in1k')))
