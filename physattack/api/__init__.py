"""The public Python interface. Its names are listed in, and imported from, `physattack` itself."""
