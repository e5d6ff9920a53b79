_base_ = './domainnet126_r34_3shot.py'
task = dict(shots=1)
