"""Which column of a data set is which."""
