"""What scripts and `when` share: reading the syntax of Rhai code, and explaining its errors."""
