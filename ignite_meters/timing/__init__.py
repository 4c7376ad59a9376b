"""A run's timeline, on the host's clock or a device's, and the timers through which meters read it."""
