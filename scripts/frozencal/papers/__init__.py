"""The two papers' tables from our results, and how those compare with what was published."""
