_base_ = './source_only.py'
model = dict(
    type='DARK',
    student=dict(head=dict(type='TwoViewHead', view=dict(type='MLPHead'))),
    distilling_loss=dict(type='DistillingLoss', smoothing=0.1, sdwr=True),
    refining_loss=dict(type='RefiningLoss', temperature=2.5),
    classes_per_batch=10,
    source_per_class=8,
    shots_per_class=3,
)
