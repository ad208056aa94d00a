"""Files and folders on this machine, and the writes that replace them whole or not at all."""
