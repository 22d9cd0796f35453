"""Functions of whole signals: codes, reductions, normalisation and likelihoods."""
