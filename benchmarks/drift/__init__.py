"""The evaluation of the drift detector, on traffic resampled from recorded requests."""
