"""`profile`, its reports, and comparing them."""
