_base_ = './source_only.py'
model = dict(
    type='GraDA',
    teacher=dict(
        type='Classifier',
        backbone=dict(type='TimmBackbone', name='vit_base_patch16_224.augreg2_in21k_ft_in1k', pretrained=True),
        head=dict(type='CAHead'),
    ),
    edge_loss=dict(type='EdgeLoss', on='logits'),
    mcc_loss=dict(type='MCCLoss', temperature=2.5),
    threshold=0.95,
)
