_base_ = './office31_r50.py'
model = dict(
    student=dict(backbone=dict(_delete_=True, type='AlexNet', pretrained=True), head=dict(hidden=None)),
    teacher=dict(input_size=224),
)
train_dataloader = dict(crop=227)
