"""When a new version should become the baseline, making it so, and going back."""
