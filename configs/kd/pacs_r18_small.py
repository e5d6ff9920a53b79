_base_ = '../grada/pacs_r18_small.py'
model = dict(type='KD', kd_loss=dict(type='KDLoss', temperature=4.0))
