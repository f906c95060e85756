"""Makes a loaded policy faster without changing its code. `applying.py` has the table of what can be done."""
