"""Which process this is, and which run it joins."""
