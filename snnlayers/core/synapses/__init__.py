"""A file for each type of synapses, and the ways of delivery that they are built on."""
