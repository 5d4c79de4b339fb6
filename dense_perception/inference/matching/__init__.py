"""Long-range descriptor matching, and dense flow from the matches (Bailer et al.). Runs on the host."""
