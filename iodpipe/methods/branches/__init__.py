"""Adding classes to a model that stays as it is: a branch for each step, and the rules that join them."""
