"""The one loop that every command runs: poll, apply, flush, commit, observe."""
