"""The prompts that the model knows, and its answers."""

SHORT, PACED, BURST = "Say ok.", "Speak slowly.", "Speak fast."

SHORT_ANSWER = "ok"
PACED_DELTAS, PACE_SECONDS = 40, 0.01
BURST_WORDS = [f"w{number} " for number in range(20_000)]
