# No flips: a mirrored image may belong to another class.
task = dict(benchmark='folders', shots=0, root=None)
train_dataloader = dict(batch_size=32, resize=144, crop=128, flip=False)
train_cfg = dict(type='EpisodeLoop', episodes=6, steps_per_episode=50)
