_base_ = './source_only.py'
model = dict(
    type='GraDAPlus',
    student=dict(backbone=dict(frozen_stride=4), head=dict(type='LinearHead')),
    encoders=dict(
        clip=dict(type='CLIPEncoder', name='hf-hub:timm/ViT-B-16-SigLIP2', pretrained=True),
        dino=dict(type='TimmEncoder', name='vit_small_patch14_dinov2.lvd142m', pretrained=True, grid=4),
    ),
    tuning=dict(steps=160, batch_size=16, lr=3e-4),
    tuned_network=None,
    frozen=None,
    teacher=dict(type='EnsembleTeacher'),
    view='jitter',
    jitter=dict(),
)
optim_wrapper = dict(
    optimizer=dict(type='AdamW', lr=3e-4, weight_decay=0.02, fused=True),
    constructor='GroupedConstructor',
    paramwise_cfg=dict(custom_keys={'.head.': dict(lr_mult=10)}),
)
param_scheduler = [dict(type='LinearLR', start_factor=0.1, end=15), dict(type='CosineAnnealingLR')]
