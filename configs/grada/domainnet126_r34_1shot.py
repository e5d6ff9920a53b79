_base_ = './domainnet126_r34.py'
task = dict(shots=1)
