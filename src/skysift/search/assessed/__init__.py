"""The flights' evidence joined with the prior and the verdicts."""
