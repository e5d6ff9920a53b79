_base_ = [
    '../_base_/datasets/office_home_partial.py',
    '../_base_/methods/source_only.py',
    '../_base_/schedules/grada.py',
]
model = dict(student=dict(backbone=dict(name='resnet50.tv_in1k')))
