"""Finding a sign and following it through a clip, without the model under test."""
