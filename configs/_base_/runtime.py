default_scope = 'grada_mm'
randomness = dict(seed=0)
hardware = dict(accelerator='auto', precision='auto', compile='auto', winograd='auto')
val_evaluator = [dict(type='Accuracy'), dict(type='MeanClassAccuracy')]
visualizer = dict(type='Visualizer', vis_backends=[dict(type='LocalVisBackend')])
default_hooks = dict(
    param_scheduler=dict(type='ParamSchedulerHook'),
    pseudo_label=dict(type='PseudoLabelHook'),
    evaluation=dict(type='EvaluationHook', interval=1),
    trajectory=dict(type='TrajectoryHook'),
    checkpoint=dict(type='AtomicCheckpointHook', max_keep_ckpts=2),
    logger=dict(type='EpisodeLoggerHook'),
    results=dict(type='ResultsHook'),
)
