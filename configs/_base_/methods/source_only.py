_base_ = '../runtime.py'
model = dict(
    type='SourceOnly',
    student=dict(
        type='Classifier',
        backbone=dict(type='TimmBackbone', name='resnet18.tv_in1k', pretrained=True),
        head=dict(type='MLPHead'),
    ),
)
