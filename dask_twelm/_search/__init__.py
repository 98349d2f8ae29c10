"""The models that choose their settings by cross-validation. Start at `fit`."""
