"""The models that also learn from unlabelled rows. Start at `fit`."""
