_base_ = ['../_base_/datasets/digits.py', '../_base_/methods/grada_small.py', '../_base_/schedules/short.py']
