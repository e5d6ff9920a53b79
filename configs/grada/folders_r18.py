_base_ = ['../_base_/datasets/folders.py', '../_base_/methods/grada_small.py', '../_base_/schedules/short.py']
