"""The Kafka transport: one transaction loop over a narrow client interface with two adapters."""
