# The small protocol: 128 px crops and a few hundred steps, for a CPU.
task = dict(benchmark='pacs', source='photo', target='art_painting', shots=0, root=None)
train_dataloader = dict(batch_size=32, resize=144, crop=128)
train_cfg = dict(type='EpisodeLoop', episodes=6, steps_per_episode=50)
