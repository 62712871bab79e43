"""Evaluating rewrites, as Table 4 and Figures 5 to 7 of Qu et al. 2023 do."""
