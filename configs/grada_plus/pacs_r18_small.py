_base_ = ['../_base_/datasets/pacs_small.py', '../_base_/methods/grada_plus.py']
train_cfg = dict(steps_per_episode=100)
