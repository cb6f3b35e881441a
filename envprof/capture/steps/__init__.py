"""The step rule, the event log, and the rows of the step log."""
