"""The five steps that every run takes. Start reading at `driver.py`."""
