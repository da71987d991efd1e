"""Reading runs: status, show, report, table, compare, simulate, export, and planning by a pilot."""
