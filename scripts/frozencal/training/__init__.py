"""What probes and prompts share: devices, objectives and validation scores."""
