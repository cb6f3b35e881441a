"""Runs inside the job, and only in the processes of `envprof tune`, which sets ENVPROF_TRIAL for them."""
