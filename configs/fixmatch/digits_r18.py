_base_ = ['../_base_/datasets/digits.py', '../_base_/methods/fixmatch.py', '../_base_/schedules/short.py']
