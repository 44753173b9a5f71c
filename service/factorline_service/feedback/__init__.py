"""What a model learns between trainings: feedback, catalogue edits and deletions."""
