"""The parts of scripts/real-suites."""
