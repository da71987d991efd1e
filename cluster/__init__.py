"""Everything that needs Ray: the driver, its workers, submitting and scheduling."""
