_base_ = ['../_base_/datasets/pacs_small.py', '../_base_/methods/fixmatch.py', '../_base_/schedules/short.py']
