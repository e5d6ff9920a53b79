# Table 14.
_base_ = '../office_home_r50.py'
model = dict(
    teacher=dict(backbone=dict(name='vit_tiny_patch16_224.augreg_in21k_ft_in1k')),
    student=dict(backbone=dict(name='vit_tiny_patch16_224.augreg_in21k_ft_in1k')),
)
