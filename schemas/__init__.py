"""The contract: Arrow tables, the recipe model and the built-in recipes."""
