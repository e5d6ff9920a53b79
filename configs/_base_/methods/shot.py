_base_ = './source_only.py'
model = dict(type='SHOT', source_episodes=2, weight=0.3)
hardware = dict(find_unused_parameters=True)  # the head stops learning
