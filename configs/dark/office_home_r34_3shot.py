_base_ = ['../_base_/datasets/office_home.py', '../_base_/methods/dark.py', '../_base_/schedules/decay.py']
model = dict(student=dict(backbone=dict(name='resnet34.tv_in1k')))
task = dict(shots=3)
train_dataloader = dict(batch_size=80)
train_cfg = dict(episodes=20, steps_per_episode=500)
