"""`make bench`: inert beside its peers, on this machine."""
