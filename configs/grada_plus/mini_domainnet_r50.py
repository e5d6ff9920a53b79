_base_ = ['../_base_/datasets/mini_domainnet.py', '../_base_/methods/grada_plus_large.py']
model = dict(student=dict(backbone=dict(name='resnet50.tv_in1k')))
train_cfg = dict(episodes=20)
