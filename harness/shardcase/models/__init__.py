"""What is known of model architectures, for every command that reads a config.json."""
