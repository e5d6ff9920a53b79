_base_ = ['../_base_/datasets/domainnet126.py', '../_base_/methods/mme.py', '../_base_/schedules/decay.py']
model = dict(student=dict(backbone=dict(name='resnet34.tv_in1k')))
task = dict(shots=3)
train_dataloader = dict(batch_size=48)
train_cfg = dict(episodes=100, steps_per_episode=500)
