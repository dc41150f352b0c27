"""One module per model library, each with `fetch` and `build`."""
