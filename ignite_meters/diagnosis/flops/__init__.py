"""The model's FLOPs, the devices' peaks, and their ratio."""
