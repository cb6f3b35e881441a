"""`envprof tune`. `inside` runs in the job's processes; the rest runs in the command's, without torch."""
