_base_ = './office_home_r34_3shot.py'
model = dict(
    student=dict(backbone=dict(_delete_=True, type='AlexNet', pretrained=True), head=dict(view=dict(hidden=None)))
)
train_dataloader = dict(crop=227)
