_base_ = ['../_base_/datasets/pacs_small.py', '../_base_/methods/grada.py', '../_base_/schedules/short.py']
# A steady teacher: its features already span both domains, and only its graph head learns. See docs/methods.md.
model = dict(teacher=dict(frozen=True, input_size=112, backbone=dict(name='vit_small_patch14_dinov2.lvd142m')))
