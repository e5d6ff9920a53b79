# Table 3, S3: S2 and class confusion.
_base_ = './s2_office_home_r50.py'
model = dict(type='MCC', mcc_loss=dict(type='MCCLoss', temperature=2.5), mcc_from=1)
