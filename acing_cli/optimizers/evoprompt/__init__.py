"""EvoPrompt: evolutionary search with a language model as the operator."""
