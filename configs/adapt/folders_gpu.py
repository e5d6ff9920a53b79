# The defaults of `grada-mm adapt` on a CUDA GPU.
_base_ = './folders.py'
train_dataloader = dict(resize=224, crop=224)
adaptation = dict(max_steps=50_000)
