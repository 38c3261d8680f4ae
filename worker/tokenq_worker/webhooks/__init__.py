"""Notifies endpoints of jobs that have ended."""
