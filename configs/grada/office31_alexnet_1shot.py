_base_ = './office31_alexnet.py'
task = dict(shots=1)
