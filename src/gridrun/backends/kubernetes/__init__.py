"""Places agents on Kubernetes: one Indexed Job for each Placement."""
