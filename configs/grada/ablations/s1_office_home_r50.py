# Table 3, S1: the student alone, supervised.
_base_ = [
    '../../_base_/datasets/office_home.py',
    '../../_base_/methods/source_only.py',
    '../../_base_/schedules/grada.py',
]
model = dict(student=dict(backbone=dict(name='resnet50.tv_in1k')))
