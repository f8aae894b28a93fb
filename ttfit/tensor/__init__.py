"""The train, its algebra and the compiled loops."""
