"""The Confluent Schema Registry: its API, its schemas, and the framing of keys and values."""
