"""The environment checks, backend tests and timings that `dense-perception check` reports."""
