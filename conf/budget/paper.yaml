defaults: [quick, _self_]

queries: 165
