"""One module for each kind of file that a batch reads or writes."""
