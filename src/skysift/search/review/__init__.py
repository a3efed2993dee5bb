"""What reviewers look at, and what they say of it."""
