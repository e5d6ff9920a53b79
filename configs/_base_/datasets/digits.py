# A mirrored or closely cropped digit is another symbol.
task = dict(benchmark='digits', source='fonts', target='handwritten', shots=0, root=None)
train_dataloader = dict(batch_size=32, resize=72, crop=64, flip=False, min_area=0.7)
train_cfg = dict(type='EpisodeLoop', episodes=10, steps_per_episode=60)
