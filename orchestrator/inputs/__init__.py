"""From a sweep's sources to checked sets of images, and from those into the store."""
