_target_: acing_cli.WandbTracker
project: acing
entity: null
group: null # null: the sweep, if there is one
mode: auto # online if you are logged in, else offline
share_rows: false # true: also log prompts and text settings, which may quote your rows
