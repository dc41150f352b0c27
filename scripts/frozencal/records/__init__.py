"""The frozen records that modules hand to each other. They know nothing of files."""
