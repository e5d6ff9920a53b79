# Table 3, S1: the student alone, supervised.
_base_ = [
    '../../_base_/datasets/domainnet126.py',
    '../../_base_/methods/source_only.py',
    '../../_base_/schedules/grada.py',
]
model = dict(student=dict(backbone=dict(name='resnet34.tv_in1k')))
task = dict(shots=3)
