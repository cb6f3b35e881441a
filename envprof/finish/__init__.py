"""What happens as a process ends: who merges, publishing and uploading."""
