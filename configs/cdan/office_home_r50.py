_base_ = ['../_base_/datasets/office_home.py', '../_base_/methods/cdan.py', '../_base_/schedules/decay.py']
model = dict(weight=1.0, split_batch_norm=False, student=dict(backbone=dict(name='resnet50.tv_in1k')))
train_cfg = dict(episodes=20)
