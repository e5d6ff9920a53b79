_base_ = './office_home_r34.py'
task = dict(shots=3)
