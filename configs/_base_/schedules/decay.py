# DARK's and MME's recipe: ten times the rate for fully connected layers, which include AlexNet's and VGG's own.
optim_wrapper = dict(
    optimizer=dict(type='SGD', lr=1e-3, momentum=0.9, weight_decay=5e-4, nesterov=True, fused=True),
    constructor='GroupedConstructor',
    paramwise_cfg=dict(
        custom_keys={'.head.': dict(lr_mult=10), '.classifier.': dict(lr_mult=10), '.pre_logits.': dict(lr_mult=10)}
    ),
)
param_scheduler = [dict(type='InverseDecayLR', gamma=1e-4, power=0.75)]
