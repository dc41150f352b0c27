"""The report's figures. Each function yields what its data allows, which may be nothing."""
