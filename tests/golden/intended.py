"""The intended differences from release 0.5.0. Everything else is asserted exactly.

A key is (pattern of the case's name, pattern of a dotted path), in `fnmatch` syntax. Its value is
the reason. The changelog has the upgrade steps.
"""

# A run whose identity changed gets a new directory, and its journal is refused. Its stored result
# must still open, and its cached replies must still be reused.

# Changes of identity that do not affect these scenarios' requests or results.
IDENTITY_CHANGES = {
    ("*", "*metric_revision"): "graders read more forms of an answer",
    ("*dro_*", "optimizer.revision"): "under protocol=sound, DRO-InstructZero is unchanged",
    ("*sound", "final_selection"): "it does nothing in a pool of up to 20 rows, as these have",
}

# Changes of identity after which a scenario sends other requests.
BEHAVIOR_CHANGES = {
    ("remote_judge-*", "task.metric_revision"): "the judge is asked for a reason",
    ("dro_instructzero-published", "optimizer.revision"): "the paper's initial design and batch",
    ("optimizer=acing_split *", "optimizer.revision"): "re-ranking averages only the repetitions",
    ("*=*", "optimizer.decode_ahead"): "the default ACING presets overlap decoding and scoring",
    ("*=*", "optimizer.actor_learning_rate"): "the default ACING preset learns faster",
    ("*=*", "optimizer.critic_learning_rate"): "the default ACING preset learns faster",
    ("*race*", "optimizer.*"): "a new algorithm, with other options",
    ("*=*", "final_selection"): "under protocol=sound, the papers' methods end with a selection",
    ("experiment=*", "black_box.model"): "a current default model",
    ("black_box=openai *", "black_box.model"): "a current default model",
    ("decoder=openai *", "decoder.model"): "a current default model",
    ("judge=openai *", "judge.model"): "a current default model",
}

# Fields of result.json that may differ although the identity is the same. New fields always may.
RESULT_CHANGES = {
    ("*", "*difference.ci95.?"): "the interval agrees with the exact sign test",
    ("*", "*difference.verdict"): "follows from the interval",
    ("*", "notes*"): "reworded, and the detectable gain follows from the interval",
}

# Reports whose wording or layout changed. They must still contain every stored figure.
REWORDED_REPORTS = {
    "run terminal": "the verdict comes first",
    "run page": "the verdict comes first, and details are collapsed",
    "terminal.txt": "a table of black boxes",
    "report.md": "a table of black boxes",
    "report.tex": "a table of black boxes",
    "report.csv": "the labels of revised methods",
    "runs.csv": "the labels of revised methods",
}
