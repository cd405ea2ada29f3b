_target_: hill_climb.HillClimb
step: 0.3
