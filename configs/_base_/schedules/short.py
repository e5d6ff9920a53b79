# For a few hundred steps.
optim_wrapper = dict(
    optimizer=dict(type='SGD', lr=1e-3, momentum=0.9, weight_decay=5e-4, nesterov=True, fused=True),
    constructor='GroupedConstructor',
    paramwise_cfg=dict(custom_keys=dict(head=dict(lr_mult=10))),
)
param_scheduler = [dict(type='InverseDecayLR', gamma=1e-2, power=0.75)]
