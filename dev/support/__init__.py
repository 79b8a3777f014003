"""Support code for the tests and for the scripts in dev/."""
