_base_ = ['../_base_/datasets/digits.py', '../_base_/methods/grada_plus.py']
