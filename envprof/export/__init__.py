"""The option `export`. Each tracker gets a helper process, which reads the run's files and sends the figures.

In the job: `exports`, `link` and `open_runs`. In the helper: `helper`, `series` and `trackers`.
They talk through a `mailbox`.
"""
