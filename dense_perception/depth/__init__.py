"""Host-side depth stages: verification, temporal filtering and back-projection."""
