"""The Thinc factories, a file each, and the parts that they share."""
