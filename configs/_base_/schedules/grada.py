# GraDA's recipe: one constant rate for everything.
optim_wrapper = dict(optimizer=dict(type='SGD', lr=5e-4, momentum=0.9, weight_decay=5e-4, fused=True))
