"""Images, masks and data sets."""
