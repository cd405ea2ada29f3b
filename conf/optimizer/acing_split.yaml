# The paper's Table 15: of 165 queries, 150 explore and 5 x 3 re-rank.
defaults: [acing_paper, _self_]

rerank_top: 5
