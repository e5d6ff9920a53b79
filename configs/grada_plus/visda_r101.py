_base_ = ['../_base_/datasets/visda.py', '../_base_/methods/grada_plus_large.py']
model = dict(student=dict(backbone=dict(name='resnet101.tv_in1k')))
train_cfg = dict(episodes=40)
