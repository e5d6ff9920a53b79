_base_ = './dark.py'
model = dict(source_per_class=3, shots_per_class=2)
