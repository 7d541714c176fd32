"""Case-based advice: what each method measurably gained on similar tables."""
