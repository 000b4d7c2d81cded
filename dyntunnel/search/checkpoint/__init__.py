"""The checkpoint file, its validation and its replay."""
