_base_ = '../grada/digits_r18.py'
model = dict(type='KD', kd_loss=dict(type='KDLoss', temperature=4.0))
