"""Which worker draws which sample. Pure policy: no Ray, no storage, no clock."""
