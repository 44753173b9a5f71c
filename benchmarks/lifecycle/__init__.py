"""A seeded simulation of a model's life: many retrainings, harmless and harmful, through the gate."""
