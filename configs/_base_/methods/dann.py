_base_ = './source_only.py'
# For short runs, in which the published weight of 1 damages the features.
model = dict(type='DANN', weight=0.2, split_batch_norm='auto')
