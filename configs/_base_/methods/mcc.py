_base_ = './source_only.py'
model = dict(
    type='MCC',
    student=dict(head=dict(type='BottleneckHead')),
    mcc_loss=dict(type='MCCLoss', temperature=2.5),
    view='zoom',
)
