_base_ = ['../_base_/datasets/pacs_small.py', '../_base_/methods/mcc.py', '../_base_/schedules/short.py']
train_cfg = dict(episodes=10)
