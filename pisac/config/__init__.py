"""From gin files, flags and keywords to checked settings. Nothing here imports TensorFlow by itself."""
