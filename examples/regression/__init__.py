"""A recipe of a user's own, as small as one can be: a regression on rows of four numbers. See docs/recipes.md."""
