_base_ = './source_only.py'
model = dict(type='MME', weight=0.1)
