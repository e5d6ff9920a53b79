_base_ = ['../_base_/datasets/folders.py', '../_base_/methods/grada_plus.py']
train_dataloader = dict(batch_size=24, resize=112, crop=112)
train_cfg = dict(episodes=3, steps_per_episode=100)
