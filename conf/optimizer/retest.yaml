# Tests a finished run's winner on this run's black box. Give the same task, seed and protocol.
_target_: acing_cli.Retest
run: ??? # its directory
repetition: null # 1, 2, ...: send the test requests again, even if they are cached
