# The whole teacher learns, as in the paper. One this small is unsteady.
_base_ = [
    '../../_base_/datasets/pacs_small.py',
    '../../_base_/methods/grada_small.py',
    '../../_base_/schedules/short.py',
]
