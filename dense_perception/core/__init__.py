"""Shared utilities: errors, result types, image validation, file access, and process-wide settings."""
