_target_: acing_cli.Protocol
name: sound
