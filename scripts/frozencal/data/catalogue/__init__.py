"""The public datasets: their downloads, and readers of their layouts."""
