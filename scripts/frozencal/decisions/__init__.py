"""From calibrated logits to decisions: answer or abstain, a label set, and an unfamiliar flag."""
