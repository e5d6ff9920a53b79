_base_ = ['../_base_/datasets/pacs_small.py', '../_base_/methods/cdan.py', '../_base_/schedules/short.py']
