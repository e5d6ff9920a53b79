_base_ = ['../_base_/datasets/folders.py', '../_base_/methods/source_only.py', '../_base_/schedules/short.py']
