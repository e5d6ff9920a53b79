_base_ = ['../_base_/datasets/digits.py', '../_base_/methods/cdan.py', '../_base_/schedules/short.py']
