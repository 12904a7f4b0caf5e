"""What becomes of a source message: redelivery, dead letters, watermarks and cursors."""
