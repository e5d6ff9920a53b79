# The defaults of `grada-mm adapt` on a CPU. It derives `train_cfg` from `passes` and the keys after it.
_base_ = '../grada_plus/folders_r18.py'
adaptation = dict(
    # A `backbone` is trained, dict() is model.student itself, and an `encoder` is frozen under a linear head.
    candidates=[
        dict(backbone=dict(type='TimmBackbone', name='mobilenetv4_conv_small.e2400_r224_in1k', pretrained=True)),
        dict(),
        dict(encoder='dino'),
        dict(encoder='clip'),
    ],
    tolerance=2.0,  # points of accuracy that a faster student may lose to the best candidate
    fine_tuned_gap_factor=0.5,  # the part of its linear probe's accuracy gap that the fine-tuned network keeps
    skip_tuning_agreement=0.9,  # of zero-shot and source-probe predictions, from which no network is fine-tuned
    frozen_lr=1e-5,  # a frozen student's head starts from a closed-form fit
    passes=16,  # over the target
    min_steps=120,
    max_steps=6_000,
    min_episodes=3,
    steps_per_episode=500,
    continuation_fraction=0.4,  # of the steps, with --from
)
default_hooks = dict(student_validation=dict(type='StudentValidationHook', fraction=0.25))
