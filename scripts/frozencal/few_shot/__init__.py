"""Few-shot heads: they use the class names, but train with no pass through the text tower."""
