_base_ = '../office_home_r50.py'
model = dict(kd_loss=dict(_delete_=True, type='DKDLoss'))
