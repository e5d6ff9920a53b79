task = dict(benchmark='mini_domainnet', source='real', target='clipart', shots=0, root=None)
train_dataloader = dict(batch_size=32, resize=256, crop=224)
train_cfg = dict(type='EpisodeLoop', episodes=100, steps_per_episode=1000)
