"""What a user asks. Each task owns its features, its calibration and one graph function."""
