_base_ = ['../_base_/datasets/digits.py', '../_base_/methods/dann.py', '../_base_/schedules/short.py']
