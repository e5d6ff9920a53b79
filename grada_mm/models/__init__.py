"""Networks and losses. Importing this package registers them."""

from grada_mm.models import backbones, classifier, clip_encoder, encoders, heads, losses

__all__ = ['backbones', 'classifier', 'clip_encoder', 'encoders', 'heads', 'losses']
