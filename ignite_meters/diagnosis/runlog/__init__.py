"""The run log: its file, its writer, and the account of a job over all its attempts."""
