_base_ = './grada_plus.py'
model = dict(
    encoders=dict(
        clip=dict(name='hf-hub:timm/vit_large_patch14_clip_224.openai'),
        dino=dict(name='vit_large_patch14_dinov2.lvd142m', grid=0),
    )
)
optim_wrapper = dict(optimizer=dict(lr=5e-5))  # for thousands of steps
