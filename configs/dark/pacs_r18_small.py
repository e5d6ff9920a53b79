_base_ = ['../_base_/datasets/pacs_small.py', '../_base_/methods/dark_small.py', '../_base_/schedules/short.py']
task = dict(shots=3)
