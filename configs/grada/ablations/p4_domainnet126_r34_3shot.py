# Table 4, P4: ViT-B with the CA head.
_base_ = '../domainnet126_r34_3shot.py'
