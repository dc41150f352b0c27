"""From a configuration to jobs, with every path known before one runs."""
