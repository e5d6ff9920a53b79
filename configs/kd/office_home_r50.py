_base_ = '../grada/office_home_r50.py'
model = dict(type='KD', kd_loss=dict(type='KDLoss', temperature=4.0))
