"""One module per framework. Importing one is the choice: `from anyorder.backends import jax`."""
