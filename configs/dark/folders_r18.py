_base_ = ['../_base_/datasets/folders.py', '../_base_/methods/dark_small.py', '../_base_/schedules/short.py']
