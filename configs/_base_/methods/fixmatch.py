_base_ = './source_only.py'
model = dict(type='FixMatch', threshold=0.95, weight=1.0)
