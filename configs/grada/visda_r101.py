_base_ = ['../_base_/datasets/visda.py', '../_base_/methods/grada.py', '../_base_/schedules/grada.py']
model = dict(student=dict(backbone=dict(name='resnet101.tv_in1k')))
