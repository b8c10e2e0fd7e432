"""Many runs from one command. The process that directs them never imports TensorFlow."""
