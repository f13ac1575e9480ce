"""Running a model over images, videos and cameras, and storing what it finds."""
