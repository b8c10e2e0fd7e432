"""Control tasks seen through a camera."""
