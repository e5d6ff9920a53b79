_base_ = ['../_base_/datasets/domainnet126.py', '../_base_/methods/grada.py', '../_base_/schedules/grada.py']
model = dict(student=dict(backbone=dict(name='resnet34.tv_in1k')))
