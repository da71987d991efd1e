"""Reading finished runs: compare, table, simulate, export and show."""
