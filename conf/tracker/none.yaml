_target_: acing_cli.Tracker
