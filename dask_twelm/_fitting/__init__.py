"""One fit, from the user's data to planes, in steps that know no estimator. Start at `fit`."""
