"""Numbers to text. Reports read the summary model and compute nothing."""
