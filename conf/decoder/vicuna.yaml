defaults: [local, _self_]

model: lmsys/vicuna-13b-v1.3
