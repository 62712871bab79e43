"""The guard for a person at risk of suicide or self-harm."""
