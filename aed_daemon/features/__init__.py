"""What classifiers see of a segment."""
