_base_ = './office_home_r34_3shot.py'
model = dict(student=dict(backbone=dict(name='vgg16.tv_in1k'), head=dict(view=dict(hidden=None))))
