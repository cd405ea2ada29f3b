# 3, 5 or 10 soft tokens, chosen on validation.
defaults: [dro_instructzero, _self_]

soft_tokens: [3, 5, 10]
