"""The data audit: doubtful labels, near copies across splits, and unfamiliar images."""
