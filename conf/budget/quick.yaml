_target_: acing_cli.Budget
queries: null # null: 16, or as many as a cap allows
draws: null # null: eight for each query, or 48 if nothing else is set
requests: null # this and the next two are hard caps on everything that is sent
tokens: null
usd: null
