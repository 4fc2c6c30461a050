"""The public functions: one module for each command. `npulab` re-exports them."""
